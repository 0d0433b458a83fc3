//! The versions and problems that are found in whole stacks and in broken ones.

use super::*;

const WHEEL: &str = "venv/lib/python3.12/site-packages/nvidia/cudnn/lib";

fn cudnn_without(part: &str) -> Vec<&'static str> {
    CUDNN_9.into_iter().filter(|name| *name != part).collect()
}

#[test]
fn whole_stacks_have_no_problems() {
    let mut machine = Machine::with_venv();
    machine.set("NVIDIA_TF32_OVERRIDE", "0");
    machine.set("CUDA_VISIBLE_DEVICES", "1");
    machine.set("CUDNN_VERSION", "9");
    let venv = machine.examine(
        "@venv",
        &["SITE/nvidia/cudnn/lib/libcudnn.so.9", "usr/lib64/libcuda.so.1", "venv/pyvenv.cfg"],
        &[("cudnn", "9.19.0"), ("cudart", "13.0.0")],
    );
    assert_eq!(problems(&venv), []);
    assert_eq!(
        versions(&venv),
        "cublas=13.1.0 cudart=13.0.96 cudnn=9.19.0 env.NVIDIA_TF32_OVERRIDE=0 nccl=2.28.9 torch=2.11.0"
    );
    let libraries: Vec<_> =
        venv.libraries.iter().map(|it| (&*it.name, it.version.as_deref(), it.borrowed)).collect();
    assert_eq!(
        libraries,
        [("libcuda", Some("580.178.04"), false), ("libcudnn", Some("9.19.0"), false)]
    );
    assert_eq!(machine.examine("@venv", &[], &[]).versions, venv.versions);

    let system = machine.examine("system", &["usr/lib64/libcudnn.so.9"], &[]);
    assert_eq!(problems(&system), []);
    assert!(!system.libraries[0].borrowed);
}

#[test]
fn a_part_of_another_release_is_a_defect_whether_or_not_it_was_mapped() {
    for part in ["libcudnn_adv", "libcudnn_engines_precompiled"] {
        let machine = Machine::with_venv();
        machine.copy("copy", &cudnn_without(part), "9.19.0");
        machine.copy("copy", &CUBLAS, "13.1.0");
        let reported = [("cudnn", "9.19.0")];
        let unused = machine.examine("@copy", &["copy/libcudnn.so.9"], &reported);
        let lent = format!("{SYSTEM}/{part}.so.9");
        let used = machine.examine("@copy", &["copy/libcudnn.so.9", &lent], &reported);

        let message =
            format!("libcudnn 9.19.0 in @copy is not whole, and gets {part} 9.14.0 in @usr/lib64");
        assert_eq!(problems(&used), [(Scope::Stack, Class::LibraryMismatch, &*message)]);
        assert_eq!((&unused.problems, &unused.versions), (&used.problems, &used.versions));
        assert_eq!(used.libraries.iter().map(|it| it.borrowed).collect::<Vec<_>>(), [false, true]);
    }
}

#[test]
fn a_part_of_the_same_release_is_only_a_note() {
    let machine = Machine::with_venv();
    machine.install(SYSTEM, &CUDNN_9, "9.19.0");
    machine.remove(&format!("{WHEEL}/libcudnn_adv.so.9"));
    let message = "libcudnn 9.19.0 in @SITE/nvidia/cudnn/lib is not whole, and borrows \
                   libcudnn_adv 9.19.0 in @usr/lib64";
    let contents = machine.examine("@venv", &[], &[]);
    assert_eq!(problems(&contents), [(Scope::Note, Class::LibraryMissing, message)]);
}

#[test]
fn a_part_found_nowhere_is_missing_unless_cudnn_is_told_to_do_without() {
    let mut machine = Machine::new();
    machine.install("cudnn", &cudnn_without("libcudnn_adv"), "9.19.0");
    let message = "libcudnn 9.19.0 in @cudnn is not whole: it lacks libcudnn_adv";
    let contents = machine.examine("@cudnn", &[], &[]);
    assert_eq!(problems(&contents), [(Scope::Stack, Class::LibraryMissing, message)]);
    machine.set("CUDNN_LIB_CONFIG", "GRAPH_JIT_ONLY");
    assert_eq!(problems(&machine.examine("@cudnn", &[], &[])), []);
}

#[test]
fn a_broken_link_is_a_defect_unless_the_stack_has_a_working_copy() {
    for link in ["libcublas.so.12", "libcudnn.so.8", "libnccl.so.2"] {
        let machine = Machine::with_venv();
        machine.link(&format!("view/{link}"), "removed/library.so");
        let message = format!("@view/{link} is a link to a file that does not exist");
        let contents = machine.examine("@view", &[], &[]);
        assert_eq!(problems(&contents)[0], (Scope::Stack, Class::LibraryMissing, &*message));
        assert_eq!(problems(&machine.examine("both=@view:@venv", &[], &[])), []);
    }
}

#[test]
fn cudnn_8_has_other_parts_and_a_build_in_one_piece_has_none() {
    let machine = Machine::new();
    let parts = ["", "_ops_infer", "_ops_train", "_cnn_infer", "_cnn_train", "_adv_infer"];
    for part in parts {
        machine.install("eight", &[&format!("libcudnn{part}")], "8.9.6");
    }
    assert!(
        problems(&machine.examine("@eight", &[], &[]))[0].2.ends_with("lacks libcudnn_adv_train")
    );
    machine.write("single/libcudnn.so.9", "");
    assert_eq!(problems(&machine.examine("@single", &[], &[])), []);
}

#[test]
fn copies_without_versions_are_told_apart_by_their_sizes() {
    for (lender, scope) in [("9.14.0", Scope::Stack), ("9.19.0", Scope::Note)] {
        let mut machine = Machine::new();
        machine.copy("copy", &cudnn_without("libcudnn_adv"), "9.19.0");
        machine.copy("other", &CUDNN_9, lender);
        machine.set("LD_LIBRARY_PATH", "@other");
        let contents = machine.examine("@copy", &[], &[("cudnn", "9.19.0")]);
        assert_eq!(contents.problems.iter().map(|it| it.scope).collect::<Vec<_>>(), [scope]);
    }
}

#[test]
fn the_callers_path_shadows_the_parts_of_a_cudnn_wheel() {
    let mut machine = Machine::with_venv();
    machine.install("older", &CUDNN_9, "9.14.0");
    machine.install("newer", &CUDNN_9, "9.20.0");
    for (path, version, scope) in [
        ("@older", "9.14.0", Some(Scope::Stack)),
        ("@newer", "9.20.0", Some(Scope::Note)),
        (&format!("@{WHEEL}:@older"), "9.19.0", None),
    ] {
        machine.set("LD_LIBRARY_PATH", path);
        let contents = machine.examine("@venv", &[], &[]);
        assert_eq!(contents.versions["cudnn"], version);
        assert_eq!(contents.problems.first().map(|it| it.scope), scope);
        assert!(contents.problems.iter().all(|it| it.message.contains("parts shadowed by")));
    }

    // A folder that is named outright goes first, as it would on a job's library path.
    machine.set("LD_LIBRARY_PATH", "@older");
    assert_eq!(machine.examine(&format!("@{WHEEL}"), &[], &[]).versions["cudnn"], "9.19.0");
}

#[test]
fn a_system_cudnn_finds_its_own_parts_by_their_full_version() {
    let mut machine = Machine::with_venv();
    machine.copy("stray", &["libcudnn_adv"], "9.19.0");
    machine.set("LD_LIBRARY_PATH", "@stray");
    assert_eq!(problems(&machine.examine("system", &[], &[])), []);
}

#[test]
fn cublas_must_match_its_cublaslt() {
    let machine = Machine::with_venv();
    machine.remove(&format!("{SITE}/nvidia/cu13/lib/libcublasLt.so.13"));
    let message =
        "libcublas 13.1.0 in @SITE/nvidia/cu13/lib runs with libcublasLt 13.0.2 in @usr/lib64";
    let contents = machine.examine("@venv", &[], &[("cublas", "13.0.2")]);
    assert_eq!(problems(&contents), [(Scope::Stack, Class::LibraryMismatch, message)]);
}

#[test]
fn borrowing_a_whole_library_is_a_note_and_links_are_not_borrowing() {
    let machine = Machine::with_venv();
    for name in CUDNN_9 {
        machine.link(&format!("farm/{name}.so.9"), &format!("{SYSTEM}/{name}.so.9"));
    }
    let contents =
        machine.examine("@farm", &["farm/libcudnn.so.9", "usr/lib64/libcublas.so.13"], &[]);
    let message =
        "the stack has no libcublas of its own and borrows libcublas 13.0.2 in @usr/lib64";
    assert_eq!(problems(&contents), [(Scope::Note, Class::Harmless, message)]);
    assert_eq!(contents.libraries.iter().map(|it| it.borrowed).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn another_library_cannot_pass_in_place_of_one_that_does_not_load() {
    let machine = Machine::with_venv();
    machine.copy("old", &CUBLAS, "12.4.5");
    let contents = machine.examine("@old:@venv/lib", &["usr/lib64/libcublas.so.13"], &[]);
    let message = "@old/libcublas.so.12 did not load; the one in @usr/lib64 did";
    assert_eq!(problems(&contents)[0], (Scope::Stack, Class::LibraryMissing, message));
}

#[test]
fn two_wheels_over_the_same_files_are_a_defect_only_when_their_files_mix() {
    let machine = Machine::with_venv();
    machine.wheel(SITE, "nvidia_cudnn_cu12-9.10.2.21", "cudnn", &CUDNN_9);
    let contents = machine.examine("@venv", &[], &[]);
    assert_eq!(contents.versions["cudnn"], "9.10.2");
    let [(Scope::Note, _, message)] = problems(&contents)[..] else { panic!("{contents:?}") };
    assert!(message.contains("both installed"));

    machine.copy(WHEEL, &["libcudnn_cnn"], "9.19.0.56");
    let contents = machine.examine("@venv", &[], &[]);
    let (scope, _, message) = problems(&contents)[0];
    assert!(scope == Scope::Stack && message.contains("libcudnn_cnn 9.19.0"), "{message}");
}

#[test]
fn a_libcuda_that_is_not_the_drivers_is_judged_by_its_age_and_place() {
    let machine = Machine::with_venv();
    let judge = |spec| {
        let contents = machine.examine(spec, &[], &[]);
        let problem = contents.problems.first().map(|it| (it.scope, it.class));
        (contents.versions.get("libcuda").cloned(), problem)
    };
    let expected = |version: &str, scope, class| (Some(version.into()), Some((scope, class)));
    machine.install("old/compat", &["libcuda"], "580.95.05");
    machine.install("new/compat", &["libcuda"], "590.44");
    machine.write("cuda/stubs/libcuda.so", "");
    machine.link("stub/libcuda.so.1", "cuda/stubs/libcuda.so");
    machine.install("wsl", &["libcuda"], "1.1");

    assert_eq!(
        judge("@old/compat:@venv"),
        expected("580.95.05", Scope::Stack, Class::DriverMismatch)
    );
    assert_eq!(judge("@new/compat:@venv"), expected("590.44", Scope::Note, Class::Harmless));
    assert_eq!(judge("@stub:@venv"), (None, Some((Scope::Stack, Class::LibraryMismatch))));
    assert_eq!(judge("@wsl:@venv"), (None, None));
    machine.install(SYSTEM, &["libcuda"], "570.172.08");
    assert_eq!(judge("@venv"), expected("570.172.08", Scope::Note, Class::DriverMismatch));
}
