//! Turns a library's error into a case's outcome.

use gpuvitals_diagnose::Diagnosis;
use gpuvitals_model::{Class, Failure, Outcome, knowledge, text::bytes};
use gpuvitals_nvidia::Error;

/// With less than this free, libraries fail in ways that say nothing of memory.
const LOW_MEMORY_BYTES: u64 = 128 << 20;

pub(crate) fn outcome(error: &Error, free_bytes: Option<u64>) -> Outcome {
    let message = error.to_string();
    let failure = match *error {
        Error::Absent(_) | Error::NoRoom { .. } => return Outcome::Skipped(message.into()),
        Error::InGraph(ref cause) => match outcome(cause, free_bytes) {
            Outcome::Fail(failure) if failure.class != Class::Unknown => {
                Failure { message: format!("{}: {}", Error::IN_GRAPH, failure.message), ..*failure }
            }
            _ => Failure::new(Class::LibraryBug, message),
        },
        Error::Status { api, call, code } if !error.is_refusal() => {
            let failure = match (knowledge::status(api, code), free_bytes) {
                (Some(status), _) if is_unambiguous(status.class) => {
                    let message = format!("{message}: {}", status.meaning.trim_end_matches('.'));
                    Failure { advice: status.advice.clone(), ..Failure::new(status.class, message) }
                }
                (_, Some(free @ ..LOW_MEMORY_BYTES)) => Failure::new(
                    Class::OutOfMemory,
                    format!("{message}, with only {} of GPU memory free", bytes(free)),
                ),
                // Our calls are valid, so what would be an application's fault is the library's.
                (Some(status), _) if matches!(status.class, Class::AppBug | Class::LibraryBug) => {
                    Failure::new(Class::LibraryBug, message)
                }
                (Some(status), _)
                    if status.class == Class::OutOfMemory
                        && !status.name.ends_with("NOT_INITIALIZED") =>
                {
                    Failure::new(Class::OutOfMemory, message)
                }
                _ => Failure::new(Class::Unknown, message),
            };
            Failure { call: Some(call.to_owned()), status_code: Some(code), ..failure }
        }
        Error::Nccl { call, code, ref reason } => {
            Failure { call: Some(call.into()), status_code: Some(code), ..by_text(message, reason) }
        }
        Error::Status { .. } | Error::Declined(_) => return Outcome::Unsupported(message.into()),
        Error::Unloadable { ref reason, .. } if reason.contains("cannot open shared object") => {
            Failure::new(Class::LibraryMissing, message)
        }
        Error::Unloadable { .. } | Error::NoSymbol(_) => {
            Failure::new(Class::LibraryMismatch, message)
        }
    };
    Failure { free_bytes, ..failure }.into()
}

/// For an error that comes only as text.
pub(crate) fn by_text(message: String, text: &str) -> Failure {
    let cause = Diagnosis::of(text.as_bytes()).ok().and_then(|it| it.causes.into_iter().next());
    match cause.map(|cause| (cause.class, cause.advice)) {
        // A self-test's ranks are on one node, and it is the first of them to fail that matters.
        Some((Class::Network | Class::PeerFailed, _)) => Failure::new(Class::Unknown, message),
        Some((class, advice)) if is_unambiguous(class) || class == Class::OutOfMemory => {
            Failure { advice, ..Failure::new(class, message) }
        }
        Some((Class::AppBug | Class::LibraryBug, _)) => Failure::new(Class::LibraryBug, message),
        _ => Failure::new(Class::Unknown, message),
    }
}

/// Whether a status of this class means what it says, however much memory is free.
fn is_unambiguous(class: Class) -> bool {
    use Class::*;
    !matches!(class, OutOfMemory | LibraryBug | AppBug | ShapeLimit | Harmless | Unknown)
}

#[cfg(test)]
mod tests {
    use gpuvitals_model::{Status, knowledge::Api};

    use super::*;

    fn judged(api: Api, code: i32, free_mib: Option<u64>) -> (Status, Option<Class>) {
        let outcome =
            outcome(&Error::Status { api, call: "call", code }, free_mib.map(|mib| mib << 20));
        (outcome.status(), outcome.failure().map(|failure| failure.class))
    }

    #[test]
    fn free_memory_settles_what_a_vague_status_means() {
        for (api, code) in [(Api::Cudnn9, 4000), (Api::Cublas, 3), (Api::Cudnn8, 4)] {
            assert_eq!(judged(api, code, Some(3)).1, Some(Class::OutOfMemory));
        }
        for (api, code) in [(Api::Cudnn9, 4000), (Api::Cublas, 1)] {
            assert_eq!(judged(api, code, Some(70_000)).1, Some(Class::Unknown));
        }
        assert_eq!(judged(Api::Cudnn9, 4004, Some(800)).1, Some(Class::OutOfMemory));
        assert_eq!(judged(Api::Cuda, 2, None).1, Some(Class::OutOfMemory));
        assert_eq!(judged(Api::Cudnn9, 1002, Some(3)).1, Some(Class::LibraryMismatch));
    }

    #[test]
    fn a_declined_case_is_no_failure_and_a_self_test_has_no_application_bugs() {
        for (api, code) in
            [(Api::Cudnn9, 3000), (Api::Cudnn9, 3007), (Api::Cudnn8, 9), (Api::Cublas, 15)]
        {
            assert_eq!(judged(api, code, None), (Status::Unsupported, None));
        }
        assert_eq!(judged(Api::Cuda, 700, None).1, Some(Class::LibraryBug));
    }
}
