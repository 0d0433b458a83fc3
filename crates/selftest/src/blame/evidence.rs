//! The evidence about one failure, and whether it points to the GPU or to the stack.

use gpuvitals_model::{
    Blame, Case, CaseName, CaseResult, Class, Failure, Outcome, Run,
    case::{Library, Subject},
    component,
};

use crate::{protocol::Task, runner::Runner};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Evidence {
    own_kernels_fail: bool,
    own_kernels_pass: bool,
    /// Whether it failed again in a new process. None if it could not be run again.
    repeats: Option<bool>,
    same_bits: bool,
    pub(super) siblings_fail: bool,
    siblings_pass: bool,
    /// Its GPU failed every repetition, and its siblings none.
    pub(super) fails_alone: bool,
    pub(super) known_defect: bool,
    foreign_libcuda: bool,
    is_shared: bool,
    /// The GPU would not take a context, as when a job has come in since we looked.
    locked_out: bool,
    cannot_load_uvm: bool,
}

/// From the first `run`, and from the results of running its failures `again`.
pub(super) fn gather(
    runner: &Runner<'_>,
    run: &Run,
    gpu: u16,
    result: &CaseResult,
    again: &[CaseResult],
) -> Evidence {
    let (failure, second) = (result.outcome.failure(), find(again, gpu, &result.case));
    let own = find(again, gpu, &Task::OwnKernels.name()).map(|own| &own.outcome);
    let on_siblings: Vec<_> = siblings(runner, gpu)
        .filter_map(|sibling| fails(&run.results, sibling, &result.case, gpu))
        .collect();
    let is_serious = |failure: &Failure| {
        use Class::*;
        matches!(
            failure.class,
            WrongResult | Hang | HardwareFault | DriverFault | FabricManager | LibraryBug
        )
    };
    Evidence {
        // Another process can block our kernels, and that is no fault of the GPU.
        own_kernels_fail: own.and_then(Outcome::failure).is_some_and(|failure| {
            is_serious(failure)
                && (failure.class == Class::WrongResult || !is_contended(runner, gpu, failure))
        }),
        own_kernels_pass: own == Some(&Outcome::Pass),
        repeats: second.and_then(|second| has_failed(&second.outcome)),
        same_bits: second.is_some_and(|second| {
            second.outcome.failure().is_some()
                && second.digest.is_some()
                && second.digest == result.digest
        }),
        siblings_fail: on_siblings.contains(&true),
        siblings_pass: on_siblings.contains(&false),
        locked_out: failure.is_some_and(|it| is_locked_out(it) || may_be_the_container(runner, it)),
        cannot_load_uvm: failure.is_some_and(|it| cannot_load_uvm(runner, it)),
        foreign_libcuda: run.versions.contains_key(component::LIBCUDA),
        is_shared: runner.device(gpu).busy().is_some(),
        ..Evidence::default()
    }
}

fn is_contended(runner: &Runner<'_>, gpu: u16, failure: &Failure) -> bool {
    runner.device(gpu).busy().is_some() || is_locked_out(failure)
}

/// Whether CUDA was kept from a GPU that may be perfectly well.
fn is_locked_out(failure: &Failure) -> bool {
    const HELD_EXCLUSIVELY: i32 = 46;
    const NO_DEVICE: i32 = 100;
    const FORBIDDEN_BY_THE_SYSTEM: i32 = 304;
    const MPS: std::ops::RangeInclusive<i32> = 805..=810;
    let is_access_error = |code| {
        [HELD_EXCLUSIVELY, NO_DEVICE, FORBIDDEN_BY_THE_SYSTEM].contains(&code)
            || MPS.contains(&code)
    };
    failure.class == Class::DriverFault && failure.status_code.is_some_and(is_access_error)
}

/// A container that lacks a device file fails just as a broken driver does.
fn may_be_the_container(runner: &Runner<'_>, failure: &Failure) -> bool {
    fails_to_start(failure) && runner.plan.host.is_container()
}

/// CUDA has a setuid program load `nvidia-uvm`. That works for a job, and not in a hardened service.
fn cannot_load_uvm(runner: &Runner<'_>, failure: &Failure) -> bool {
    fails_to_start(failure)
        && !runner.plan.host.path("/dev/nvidia-uvm").exists()
        && rustix::thread::no_new_privs() == Ok(true)
}

fn fails_to_start(failure: &Failure) -> bool {
    failure.class == Class::DriverFault && failure.call.as_deref() == Some("cuInit")
}

impl Evidence {
    pub(super) fn needs_repeating(&self) -> bool {
        self.repeats == Some(true)
            && self.siblings_pass
            && !self.siblings_fail
            && !self.own_kernels_fail
    }

    pub(super) fn weigh(&self, case: &Case, class: Class) -> (Blame, &'static str) {
        use {Blame::*, Class::*};
        let repeats = self.repeats == Some(true);
        let uses_no_library = case.spec().library.is_none();
        let is_in_python = case.spec().library.and_then(Library::framework).is_some();
        match class {
            OutOfMemory => (Unplaced, "The GPU had no memory to spare."),
            _ if self.cannot_load_uvm => (
                Unplaced,
                "/dev/nvidia-uvm is missing, and this process may not create it: run \
                 `nvidia-modprobe -u -c 0`.",
            ),
            _ if self.locked_out => {
                (Unplaced, "Another process, MPS or a container may be keeping CUDA from the GPU.")
            }
            LibraryMissing | LibraryMismatch | ArchUnsupported | DriverTooOld | DriverMismatch => {
                (Stack, "The stack cannot work on this node as it is.")
            }
            DriverFault if self.foreign_libcuda => {
                (Stack, "The stack brings a libcuda that is not the driver's.")
            }
            _ if self.is_shared
                && class != WrongResult
                && !self.known_defect
                && !self.own_kernels_fail =>
            {
                (Unplaced, "Another process was on the GPU.")
            }
            _ if self.own_kernels_fail => {
                (Gpu, "Our own kernels, which use no library, fail on this GPU too.")
            }
            _ if self.fails_alone => {
                (Gpu, "This GPU keeps failing while others of its model keep passing.")
            }
            WrongResult if uses_no_library && repeats && !self.siblings_fail => {
                (Gpu, "A test with no library in it failed twice.")
            }
            _ if uses_no_library => (Unplaced, "It may be the GPU, its link or the host."),
            _ if self.siblings_fail => (Stack, "Other GPUs of this model fail it too."),
            // A defect follows the shape, so it strikes every GPU and every time.
            _ if self.known_defect && !self.siblings_pass && self.repeats != Some(false) => {
                (Stack, "It matches a known defect.")
            }
            WrongResult if self.same_bits && self.own_kernels_pass && !self.siblings_pass => {
                (Stack, "The same wrong bits come each time, and our own kernels pass.")
            }
            LibraryBug if case.spec().subject == Subject::Bookkeeping && repeats => {
                (Stack, "It does so in every process.")
            }
            Crash | LibraryBug | Unknown
                if is_in_python && repeats && self.own_kernels_pass && !self.siblings_pass =>
            {
                (Stack, "The framework fails each time, and our own kernels pass.")
            }
            _ if self.repeats == Some(false) => (
                Unplaced,
                "It passed when it was run again; a collector can weigh it against other nodes.",
            ),
            _ => (
                Unplaced,
                "One node cannot tell whether the GPU or the stack is at fault; a collector can.",
            ),
        }
    }
}

/// Whether `gpu` failed a case that `failed_on` failed, by itself or as a shape of a sweep.
fn fails(results: &[CaseResult], gpu: u16, case: &CaseName, failed_on: u16) -> Option<bool> {
    if let Some(result) = find(results, gpu, case) {
        return has_failed(&result.outcome);
    }
    let lists_it = |result: &&CaseResult| {
        result.gpu == Some(failed_on)
            && result.sweep.as_ref().is_some_and(|it| it.failed.contains(case))
    };
    let sweep = find(results, gpu, &results.iter().find(lists_it)?.case)?.sweep.as_ref()?;
    (!sweep.not_run.contains(case)).then_some(false)
}

/// None if the outcome says nothing of the GPU.
pub(crate) fn has_failed(outcome: &Outcome) -> Option<bool> {
    match outcome {
        Outcome::Pass => Some(false),
        Outcome::Fail(failure) if !failure.class.is_shortage() && !is_locked_out(failure) => {
            Some(true)
        }
        _ => None,
    }
}

/// GPUs of the same model. Slices of one GPU would share its faults.
pub(super) fn siblings<'a>(runner: &'a Runner<'_>, gpu: u16) -> impl Iterator<Item = u16> + 'a {
    let device = runner.device(gpu);
    (0..runner.plan.devices.len() as u16).filter(move |&other| {
        let other = runner.device(other);
        other.gpu.model == device.gpu.model && other.physical_uuid() != device.physical_uuid()
    })
}

pub(super) fn find<'a>(
    results: &'a [CaseResult],
    gpu: u16,
    case: &CaseName,
) -> Option<&'a CaseResult> {
    results.iter().find(|result| result.gpu == Some(gpu) && result.case == *case)
}
