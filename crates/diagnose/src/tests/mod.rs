//! The fixtures are reports as users paste them. Their messages and versions come from public
//! reports, the rest is made up, and the answers in `expected.tsv` are model-labelled.

use std::{fs, io, path::Path};

use gpuvitals_model::{CaseName, CaseResult, Outcome, Run, knowledge};
use gpuvitals_node::stack::StackSpec;
use proptest::{prelude::*, test_runner::RngSeed};

use super::{tables::TABLES, *};

mod clusters;

fn fixture(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures");
    fs::read_to_string(folder.join(name)).unwrap()
}

/// Each fixture's name and text, and the classes that may come first.
fn fixtures() -> Vec<(String, String, Vec<Class>)> {
    let read = |row: &str| {
        let cells: Vec<_> = row.split('\t').collect();
        let classes =
            cells[1..3].iter().flat_map(|cell| cell.split(',')).filter(|&word| word != "-");
        (
            cells[0].to_owned(),
            fixture(cells[0]),
            classes.map(|word| word.parse().unwrap()).collect(),
        )
    };
    fixture("expected.tsv").lines().skip(1).map(read).collect()
}

/// The class and the text of each row of `messages.tsv`.
fn messages() -> Vec<(Class, String)> {
    let table = fixture("messages.tsv");
    let rows = table.lines().filter_map(|row| row.split_once('\t'));
    rows.map(|(class, text)| (class.parse().unwrap(), text.replace('\t', "\n"))).collect()
}

fn diagnose(text: impl AsRef<[u8]>) -> Diagnosis {
    Diagnosis::of(text.as_ref()).unwrap()
}

fn first(text: &str) -> Class {
    diagnose(text).causes[0].class
}

/// All of a diagnosis that must not depend on the form of the input.
fn substance(text: impl AsRef<[u8]>) -> (Vec<(Class, Confidence)>, Versions, Vec<String>) {
    let Diagnosis { causes, facts, .. } = diagnose(text);
    (
        causes.iter().map(|cause| (cause.class, cause.confidence)).collect(),
        facts.versions,
        facts.statuses,
    )
}

fn per_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn cut_at(text: &str, width: usize) -> String {
    per_line(text, |line| {
        let chars: Vec<_> = line.chars().collect();
        chars.chunks(width).map(String::from_iter).collect::<Vec<_>>().join("\n")
    })
}

fn wrap_at(text: &str, width: usize) -> String {
    per_line(text, |line| {
        line.split(' ').fold(String::new(), |wrapped, word| {
            let used = wrapped.len() - wrapped.rfind('\n').unwrap_or(0);
            wrapped + if used + word.len() > width { "\n" } else { " " } + word
        })
    })
}

#[test]
fn the_tables_are_sound() {
    TABLES.patterns.iter().for_each(|pattern| _ = pattern.regex());
    for rule in &TABLES.rules {
        let triggers = rule.says.len() + rule.statuses.len() + rule.shows.len() + rule.reads.len();
        assert!(triggers > 0 && !rule.source.is_empty(), "{}", rule.summary);
        let is_modest =
            rule.confidence >= Confidence::Possible && rule.class != Class::HardwareFault;
        assert!(rule.reads.is_empty() || is_modest, "{}", rule.summary);
        let can_be_healthy = rule.tones.iter().any(|&tone| tone > wording::Tone::Failure);
        let is_a_cause = !matches!(rule.class, Class::Harmless | Class::Unknown);
        assert!(!(can_be_healthy && is_a_cause), "{}", rule.summary);
        let exists = |id: &String| knowledge::defects().iter().any(|defect| defect.id == *id);
        assert!(rule.defect.iter().all(exists), "{}", rule.summary);
    }
}

#[test]
fn every_fixture_gets_its_class_first() {
    for (name, text, classes) in fixtures() {
        assert_eq!(first(&text), classes[0], "{name}");
    }
}

#[test]
fn messages_from_across_the_field_get_their_class_first() {
    let wrong: Vec<_> = (messages().into_iter())
        .map(|(class, text)| (class, first(&text), text))
        .filter(|(class, found, _)| found != class)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_status_is_found_by_name() {
    for status in knowledge::statuses().iter().filter(|status| status.api != knowledge::Api::Cuda) {
        let found = diagnose(format!("failed: {} at line 3", status.name)).facts.statuses;
        let found = found.iter().filter_map(|name| knowledge::status_named(name));
        assert_eq!(
            found.map(|found| facts::same_status(found, status)).collect::<Vec<_>>(),
            [true],
            "{}",
            status.name
        );
    }
}

#[test]
fn the_form_of_a_paste_changes_nothing() {
    let prefixes = [
        "> ",
        "[rank3]: ",
        "2026-01-05T10:00:00.123456789Z ",
        "[2026-01-05 10:00:00,123] 12: ",
        "(EngineCore_DP0 pid=223840) ERROR 10-25 13:08:43 [core.py:708] ",
        "trainer-1  | ",
    ];
    for (name, text, _) in fixtures() {
        let mut forms: Vec<Vec<u8>> = vec![
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            text.replace(' ', "\u{a0}").into(),
            format!("\u{feff}```text\n{text}```").into(),
            per_line(&text, |line| {
                format!("\x1b[1;31m{}\x1b[0m", line.replace(' ', "\x1b[0m \x1b[35m"))
            })
            .into(),
        ];
        for shaped in [text.clone(), wrap_at(&text, 72), cut_at(&text, 80)] {
            forms.extend(
                prefixes.map(|prefix| per_line(&shaped, |line| format!("{prefix}{line}")).into()),
            );
            forms.push(shaped.into());
        }
        let plain = substance(&text);
        for form in forms {
            assert_eq!(substance(&form), plain, "{name} as\n{}", String::from_utf8_lossy(&form));
        }
    }
}

#[test]
fn an_error_is_found_wherever_it_falls_in_a_long_log() {
    let error = cut_at(&fixture("no-engine-after-symbol-warning.txt"), 40);
    // Around the end of the first window.
    for before in (8130..8200).step_by(7) {
        let log = ["ok\n".repeat(before), error.clone(), "ok\n".repeat(100)].concat();
        let cause = &diagnose(log).causes[0];
        assert_eq!((cause.class, cause.lines[0]), (Class::LibraryMismatch, before as u64 + 6));
    }
    let one_line = ["x ".repeat(400_000), "CUDA out of memory".into(), " y".repeat(9000)].concat();
    let cause = &diagnose(one_line).causes[0];
    assert!(cause.class == Class::OutOfMemory && cause.evidence[0].len() < 220);
}

#[test]
fn a_harmless_warning_hides_neither_a_real_error_nor_itself() {
    let diagnosis =
        diagnose(fixture("plan-failed-warning.txt") + &fixture("lstm-long-sequence.txt"));
    assert_eq!(diagnosis.causes[0].class, Class::ShapeLimit);
    assert!(diagnosis.ruled_out.iter().any(|reason| reason.contains("line 1 is harmless")));
    assert_eq!(
        first(&(fixture("plan-failed-warning.txt") + "ValueError: no data")),
        Class::Unknown
    );
}

#[test]
fn a_message_that_no_rule_knows_is_read_by_its_wording_and_says_so() {
    let cause = &diagnose("FooError: the cuSPARSELt library is not installed").causes[0];
    assert_eq!((cause.class, cause.confidence), (Class::LibraryMissing, Confidence::Possible));
    assert!(cause.summary.contains("wording alone") && cause.lines == [1]);
}

#[test]
fn wording_explains_only_what_comes_after_it_and_never_outranks_a_rule() {
    let unknown = "FooError: this kernel needs a Hopper GPU\n";
    for (vague, class) in
        [("Segmentation fault\n", Class::Crash), ("CUBLAS_STATUS_INTERNAL_ERROR\n", Class::AppBug)]
    {
        assert_eq!(first(&[unknown, vague].concat()), Class::ArchUnsupported);
        assert_eq!(first(&[vague, unknown].concat()), class);
    }
    assert_eq!(first(&[unknown, "CUDA out of memory"].concat()), Class::OutOfMemory);
}

#[test]
fn wording_is_read_across_wrapped_lines_but_not_in_paths_or_code() {
    let long = "FooError: the installed NVIDIA driver, which was found after a search of all the \
        usual places on this machine, turned out on inspection to be too old for this CUDA";
    for width in [50, 64, 80] {
        for wrapped in [wrap_at(long, width), cut_at(long, width)] {
            assert_eq!(
                first(&per_line(&wrapped, |line| format!("[rank0]: {line}"))),
                Class::DriverTooOld
            );
        }
    }
    let traceback = "  File \"/env/site-packages/torch/cuda/a.py\", line 3, in load
        check(cudnn, missing=True)
        FooError: /opt/nvidia/cudnn/notes not found";
    assert_eq!(first(traceback), Class::Unknown);
}

#[test]
fn a_flood_of_one_warning_hides_no_error() {
    let warning = wrap_at(fixture("plan-failed-two-torches.txt").lines().next().unwrap(), 72);
    let flood = warning.repeat(5000);
    assert_eq!(first(&flood.repeat(2)), Class::Harmless);
    let errors = [
        ("RuntimeError: cuDNN error: CUDNN_STATUS_NOT_SUPPORTED\n", Class::ShapeLimit),
        ("FooError: this kernel needs a Hopper GPU\n", Class::ArchUnsupported),
    ];
    for (error, class) in errors {
        assert_eq!(first(&[&flood, error, &flood].concat()), class);
    }
}

#[test]
fn it_says_what_it_ruled_out() {
    let ruled_out = |name| diagnose(fixture(name)).ruled_out.join(" ");
    assert!(
        ruled_out("sgemm-failed-newer-driver.txt")
            .contains("for CUDA 11.7 and the driver supports CUDA 11.8")
    );
    assert!(ruled_out("gru-long-waveform.txt").contains("Contiguity is not the cause"));
    assert!(diagnose(fixture("plan-failed-two-torches.txt")).notes[0].contains("2.3.0 and 2.1.1"));
}

#[test]
fn the_check_repeats_the_operation_that_failed() {
    let check = |text: &str| diagnose(text).check.unwrap();
    assert_eq!(
        check(&fixture("gru-long-waveform.txt")),
        "gpuvitals check --stack /usr/local --case rnn:cell=gru,seq=65536,batch=1,input=64,hidden=64,type=f32"
    );
    let conv = "File \"/srv/env/lib/python3.9/site-packages/torch/nn/modules/conv.py\"
        RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR
        data = torch.randn([8, 64, 56, 56], dtype=torch.half, device='cuda', requires_grad=True)
        net = torch.nn.Conv2d(64, 128, kernel_size=[3, 3], padding=[1, 1], stride=[2, 2], dilation=[1, 1], groups=2)";
    assert_eq!(
        check(conv),
        "gpuvitals check --stack /srv/env --case conv:x=8x64x56x56,w=128x32x3x3,type=f16,pad=1,stride=2,groups=2"
    );
    let gemm = "CUBLAS_STATUS_EXECUTION_FAILED when calling cublasLtMatmul with transpose_mat1 1 \
        transpose_mat2 0 m 768 n 512 k 64 mat1_ld 64 mat2_ld 64 result_ld 768 abcType 14 computeType 68";
    assert_eq!(check(gemm), "gpuvitals check --case gemm:m=768,n=512,k=64,type=bf16,api=lt");
    assert!(!check(&conv.replace("/srv/env", "/srv/$(reboot)")).contains("reboot"));
}

#[test]
fn an_operation_that_was_skipped_has_not_been_tested() {
    let weighed = |outcome| {
        let mut diagnosis = diagnose(fixture("gru-long-waveform.txt"));
        let results = vec![
            CaseResult::new(None, CaseName::new("gemm:m=8,n=8,k=8,type=f32"), Outcome::Pass),
            CaseResult::new(None, diagnosis.facts.case.as_ref().unwrap().name(), outcome),
        ];
        diagnosis.weigh(&[(&StackSpec::system(), &Run { results, ..Run::default() })], &[]);
        (diagnosis.trials[0].verdict, diagnosis.check.is_some())
    };
    assert_eq!(weighed(Outcome::Pass), (TrialVerdict::NotReproduced, false));
    assert_eq!(weighed(Outcome::Skipped("no cuDNN".into())), (TrialVerdict::NotTested, true));
}

#[test]
fn what_is_not_text_is_refused_by_name() {
    let error = |input: &[u8]| Diagnosis::of(input).unwrap_err().to_string();
    assert!(error(b"").contains("empty") && error(b" \r\n").contains("empty"));
    assert!(error(b"\x1f\x8b\x08\0").contains("unpack"));
    assert!(error(b"C\0U\0D\0A\0").contains("--encoding"));
    assert!(error(&[0; 9000]).contains("binary"));
    assert!(error(&(0..=255).cycle().take(4000).collect::<Vec<u8>>()).contains("binary"));
    let after_a_crash = [&[0; 2000], fixture("xid-79-sxid.txt").as_bytes()].concat();
    assert_eq!(diagnose(after_a_crash).causes[0].class, Class::HardwareFault);
}

/// Hands over a few bytes at a time, as a pipe may.
struct Trickle<'a>(&'a [u8], usize);

impl io::Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.1);
        self.0.read(&mut buffer[..most])
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn wrapping_at_any_width_keeps_the_class(
        (name, text, classes) in prop::sample::select(fixtures()),
        width in 60..160usize,
        step in 1..50usize,
    ) {
        for wrapped in [cut_at(&text, width), wrap_at(&text, width)] {
            let class = Diagnosis::of(Trickle(wrapped.as_bytes(), step)).unwrap().causes[0].class;
            prop_assert!(classes.contains(&class), "{name}: {class}");
        }
    }

    #[test]
    fn no_mix_of_software_errors_is_laid_on_the_hardware(
        lines in prop::sample::subsequence(software_lines(), 1..12).prop_shuffle(),
    ) {
        let causes = Diagnosis::of(lines.join("\n").as_bytes()).map(|found| found.causes);
        prop_assert!(causes.iter().flatten().all(|cause| cause.class != Class::HardwareFault));
    }

    #[test]
    fn damaged_input_never_panics_or_reaches_the_terminal(
        (_, text, _) in prop::sample::select(fixtures()),
        damage in prop::collection::vec((any::<prop::sample::Index>(), r"[\x00-\x1f\x7f-\u{9f}\u{202e}é]|9{25}"), 1..8),
    ) {
        let mut bytes = text.into_bytes();
        for (place, junk) in damage {
            let at = place.index(bytes.len());
            bytes.splice(at..at, junk.bytes());
        }
        if let Ok(diagnosis) = Diagnosis::of(&bytes[..]) {
            for text in diagnosis.causes.iter().flat_map(|cause| cause.evidence.iter().chain([&cause.summary])) {
                prop_assert!(!text.contains(|c: char| c.is_control() || c == '\u{202e}'), "{text:?}");
            }
        }
    }
}

fn software_lines() -> Vec<String> {
    let software =
        fixtures().into_iter().filter(|(_, _, classes)| classes[0] != Class::HardwareFault);
    software.flat_map(|(_, text, _)| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect()
}
