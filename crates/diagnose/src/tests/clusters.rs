//! Errors among the healthy output of a job of several nodes: their cures, hosts and times.

use super::*;

/// It names trouble of many kinds, and has none.
const HEALTHY: &str = "\
[2026-01-05 09:00:00,100] [INFO] [runner.py:463:main] Running on vm-1-01,vm-1-02
vm-1-01: [WARNING]  sparse_attn is not compatible with ROCM
vm-1-01: torch install path ........ ['/opt/base/lib/python3.9/site-packages/torch']
vm-1-02:   collective_timeout_minutes ............ 10
vm-1-02:   max_tokens_to_oom ..................... 12000
vm-1-02:   max_size_of_tensor_dimension .......... 65536
vm-1-02:   exit_on_missing_library ............... False
vm-1-02: export NCCL_ASYNC_ERROR_HANDLING=1
vm-1-02:     \"hang_detected\": false,
";

#[test]
fn healthy_output_is_harmless_and_changes_no_cause() {
    let healthy = HEALTHY.repeat(70);
    assert_eq!(first(&healthy), Class::Harmless);
    for (name, text, _) in fixtures() {
        let cause = |text: &str| {
            let Cause { class, confidence, advice, .. } = diagnose(text).causes.remove(0);
            (class, confidence, advice)
        };
        assert_eq!(cause(&[&healthy, &*text].concat()), cause(&text), "{name}");
    }
}

fn messages_of(class: Class) -> Vec<String> {
    messages().into_iter().filter(|row| row.0 == class).map(|row| row.1).collect()
}

#[test]
fn routine_messages_make_no_trouble_beside_them_harmless() {
    let mut troubles = messages_of(Class::Unknown);
    // Text with no line to quote, and advice about an error, report no trouble.
    troubles.retain(|it| !diagnose(it).causes[0].lines.is_empty() && !it.starts_with("If you see"));
    for routine in [
        "n1:7:7 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so.",
        "[    9.85] NVRM: loading NVIDIA UNIX x86_64 Kernel Module",
        "==============NVSMI LOG==============\n    Uncorrectable Error               : 0",
        "n1:7:7 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so.\n\
            [    9.85] NVRM: loading NVIDIA UNIX x86_64 Kernel Module\n\
            ==============NVSMI LOG==============",
        "skipping cudagraphs due to mutated inputs (1 instances)",
        "model.py:12: UserWarning: the argument `pretrained` will be ignored",
        "n1:7:9 [0] NCCL INFO Connected all rings, use ring PXN 0 GDR 1",
    ] {
        for trouble in &troubles {
            for log in [format!("{routine}\n{trouble}"), format!("{trouble}\n{routine}")] {
                assert_ne!(first(&log), Class::Harmless, "{log}");
            }
        }
    }
}

#[test]
fn a_routine_message_is_harmless_when_wrapped() {
    for text in messages_of(Class::Harmless) {
        for wrapped in [wrap_at(&text, 60), wrap_at(&text, 100), cut_at(&text, 80)] {
            assert_eq!(first(&wrapped), Class::Harmless, "{wrapped}");
        }
    }
}

#[test]
fn a_phrase_does_not_begin_in_one_message_and_end_in_the_next() {
    let sockets = "\
DistNetworkError: The client socket has timed out after 600s while trying to connect to (n1, 29500).
[W socket.cpp:697] The client socket has failed to connect (errno: 97 - Address family not supported by protocol).";
    assert_eq!(first(sockets), Class::Network);
    let linker = "ld: cannot find -laio: No such file or directory\nld: cannot find -lcudnn: No such file \
        or directory\ncollect2: error: ld returned 1 exit status";
    assert_eq!(first(linker), Class::LibraryMissing);
    let after_a_sound_test = "# Out of bounds values : 0 OK\nerror: failed to save the results";
    assert_eq!(first(after_a_sound_test), Class::Unknown);
    assert_eq!(first("# Out of bounds values : 208 FAILED"), Class::WrongResult);
}

#[test]
fn the_line_that_reports_the_failure_is_quoted() {
    let table = "\
| Memory Bandwidth          | Pass - All                                     |
| Targeted Power            | Fail - GPU: 6                                  |
| Memtest                   | Pass - All                                     |";
    let log = "\
Listening for requests on the socket that was named in the file of settings
Could not join the pool of workers: deadline exceeded";
    let levels = "\
libperf.c:20 UCX  WARN  the test could not get the buffers that it had asked for
perftest.c:34  UCX  ERROR Failed to run test";
    for text in [table, log, levels] {
        assert_eq!(diagnose(text).causes[0].lines, [2], "{text}");
    }
}

#[test]
fn what_deepspeed_and_nccl_try_in_vain_at_the_start_is_harmless() {
    let step = "{'loss': 0.7, 'epoch': 2.0}\n";
    for attempt in [
        "df: /home/a/.triton/autotune: No such file or directory",
        "/usr/bin/ld: cannot find -laio: No such file or directory\ncollect2: error: ld returned 1 exit status",
        "ld: /cuda/libcufile.so: undefined reference to `dlvsym'\ncollect2: error: ld returned 1 exit status",
        "ld: warning: librt.so.1, needed by /cuda/libcufile.so, not found (try using -rpath)",
        "n1:3:6 [0] create_plugin:257 NCCL WARN NET/OFI aws-ofi-nccl initialization failed",
    ] {
        let log = format!("[INFO] Setting ds_accelerator to cuda\n{attempt}\n{step}");
        assert_eq!(first(&log), Class::Harmless, "{attempt}");
        assert_eq!(first(&(log + "RuntimeError: CUDA out of memory.")), Class::OutOfMemory);
    }
}

#[test]
fn an_sxid_is_as_grave_as_its_first_line_says() {
    let logged = |code, word, severity| {
        let texts = [
            format!("{word}, Link 46 an error (First)"),
            format!("Severity {severity} Engine instance 46 Sub-engine instance 00"),
            "Data {0x00140004, 0x00100000}".into(),
        ];
        texts
            .map(|it| format!("nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): {code}, {it}\n"))
            .concat()
    };
    for code in [19055, 20034, 28006] {
        let mild = logged(code, "Non-fatal", 0).repeat(9);
        assert_eq!(first(&mild), Class::Harmless, "{code}");
        assert_eq!(first(&(mild + &logged(code, "Fatal", 1))), Class::HardwareFault, "{code}");
    }
}

#[test]
fn messages_of_one_class_get_their_own_cures() {
    let segment = "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a (size 64)";
    for (text, cure) in [
        (format!("{segment}, error: No space left on device (28)"), "Enlarge /dev/shm"),
        (format!("{segment}, error: Permission denied (13)"), "mode 1777"),
        (format!("NCCL WARN Call to shm_open failed : Permission denied\n{segment}"), "mode 1777"),
        (format!("shmutils.cc:9 NCCL WARN Cuda failure 'invalid argument'\n{segment}"), "memlock"),
        ("fatal: can't stat gres.conf file /dev/nvidia3: No such file".into(), "before slurmd"),
        ("fatal: gres.conf duplicate records for gpu".into(), "Remove the repeated"),
        ("error: gres/gpu: invalid GRES core specification (0-95) on node a".into(), "Cores="),
        ("NCCL WARN socketFinalizeAccept: wrong type 3 != 4".into(), "Using network"),
        ("ibgda.cpp:9: NULL value cannot allocate mlx5dv_devx_uar".into(), "--privileged"),
        ("bootstrap_uid.cpp:9: non-zero status: -6".into(), "other ranks' logs"),
        ("UCX ERROR ibv_reg_mr(address=0x7f0000000000, length=64, access=0xf) failed: Bad address".into(), "peermem"),
        ("Job for nvidia-fabricmanager.service failed\nNV_WARN_NOTHING_TO_DO".into(), "disable the service"),
        ("UCX ERROR no active messages transport to <no debug data>".into(), "UCX_TLS"),
        ("failed to stat CDI host device \"/dev/nvidia4\"".into(), "cdi generate"),
        ("nvidia-container-cli: device error: GPU-1a: unknown device".into(), "nvidia-smi -L"),
        ("CUDA error: operation not permitted when stream is capturing".into(), "CUDA graphs off"),
        ("Batch job submission failed: Requested GRES option unsupported by configured SelectType".into(), "--gres=gpu:N"),
        ("NCCL WARN NET/OFI OFI fi_getinfo() call failed: No data available".into(), "/dev/infiniband"),
        ("NVRM: in this system is not supported by the 470.57 NVIDIA Linux".into(), "lists the GPU"),
        ("DKMS module 'nvidia-550.54' failed to build".into(), "make.log"),
        ("Allocate failed: cannot allocate unhealthy devices nvidia.com/gpu".into(), "plugin's log"),
        ("NCCL WARN failed to open CUDA IPC handle : peer access is not supported between these two devices".into(), "P2P_DISABLE"),
        ("NCCL WARN NET/OFI Unable to register memory (type = 2). RC: -22".into(), "EFA installer"),
        ("NVRM: Xid (PCI:0000:3b:00): 45, pid=7, caused by previous Xid 149".into(), "Drain"),
    ] {
        let advice = diagnose(&text).causes.remove(0).advice;
        assert!(advice.contains(cure), "{text}: {advice}");
    }
}

#[test]
fn imex_names_the_node_that_it_lost() {
    let line = "[Mar 03 2026 11:00:01] [ERROR] [tid 39] Node disconnect event detected for node 3 \
                with address 10.0.0.14, attempting to reconnect.";
    let cause = diagnose(line).causes.remove(0);
    assert_eq!(cause.class, Class::PeerFailed);
    assert!(cause.advice.starts_with("See whether 10.0.0.14 is up"), "{}", cause.advice);
}

#[test]
fn only_nvidia_s_module_is_the_driver_s_fault_when_dkms_fails() {
    let failed = |module| {
        format!(
            "Error! Bad return status for module build on kernel: 6.8.0-45-generic (x86_64)\n\
             Consult /var/lib/dkms/{module}/1.2/build/make.log for more information.\n"
        )
    };
    assert_eq!(first(&failed("zfs")), Class::Unknown);
    assert_eq!(first(&(failed("zfs") + &failed("nvidia-srv"))), Class::DriverFault);
}

#[test]
fn a_failure_that_the_program_got_over_does_not_explain_its_end() {
    let complaint = "Failed to load the cuSPARSELt library\n";
    let end = "ValueError: no data\n";
    assert_eq!(first(&[complaint, end].concat()), Class::LibraryMissing);
    assert_eq!(first(&[complaint, &HEALTHY.repeat(4), end].concat()), Class::Unknown);
    assert_eq!(first(&[complaint, &HEALTHY.repeat(4)].concat()), Class::Unknown);
}

#[test]
fn versions_that_do_not_fit_are_a_note_until_something_fails() {
    let versions = "PyTorch version: 2.9.0+cu130\nNvidia driver version: 550.54.15\n";
    let diagnosis = diagnose(versions);
    assert_eq!(diagnosis.causes[0].class, Class::Unknown);
    assert!(diagnosis.notes[0].contains("too old"));
    assert_eq!(first(&[versions, "FooError: no GPU"].concat()), Class::DriverTooOld);
}

#[test]
fn a_message_that_is_searched_for_counted_or_listed_has_not_happened() {
    for line in [
        "+ grep -q 'GPU has fallen off the bus' /var/log/kern.log",
        "[INFO] XID check passed: no \"GPU has fallen off the bus\" in dmesg",
        "$ python train.py --abort-on-cuda-error --timeout 1800",
        "+ srun train --retry-on 'CUDA out of memory' --steps 9",
        "Found CUDA out of memory errors: 0",
        "retry_on_errors ..... ['timeout', 'CUDA out of memory']",
    ] {
        assert!(matches!(first(line), Class::Unknown | Class::Harmless), "{line}");
    }
}

#[test]
fn a_rank_s_exception_comes_before_what_its_peers_make_of_it() {
    for consequence in [
        "gpu01:1:2 [0] NCCL WARN NET/IB : Got completion from peer 10.0.0.7<41234> with error 12, opcode 0, len 0, vendor err 129",
        "[rank1]: RuntimeError: Connection closed by remote peer gpu02<41234>",
    ] {
        let log = format!(
            "[rank9]: OSError: [Errno 122] Disk quota exceeded\nsrun: error: gpu[02-03]: task 9: Exited with exit code 1\n{consequence}"
        );
        let Diagnosis { causes, facts, .. } = diagnose(log);
        assert!(causes[0].lines.contains(&1), "{causes:#?}");
        assert!(facts.hosts.contains(&"gpu[02-03]".into()), "{facts:?}");
    }
}

#[test]
fn the_advice_is_the_cure() {
    for (name, cure) in [
        ("ib-memlock.txt", "ulimit -l"),
        ("roce-gid-index.txt", "NCCL_IB_GID_INDEX"),
        ("imex-channel-missing.txt", "/dev/nvidia-caps-imex-channels"),
        ("peer-rank-killed.txt", "log of the rank on gpu07.example.net"),
        ("b200-nvlsm-ib-umad.txt", "modprobe ib_umad"),
        ("sdpa-new-arch-old-cudnn.txt", "Upgrade cuDNN"),
        ("triton-ptxas-sm121a.txt", "TRITON_PTXAS_PATH"),
        ("vllm-free-memory.txt", "lower `--gpu-memory-utilization`"),
        ("xid145-nonfatal.txt", "Nothing needs doing"),
        ("operator-secure-boot.txt", "Secure Boot"),
        ("cuinit-3-hmm.txt", "uvm_disable_hmm=1"),
        ("slurm-gres-count.txt", "built with NVML"),
    ] {
        let advice = diagnose(fixture(name)).causes.remove(0).advice;
        assert!(advice.contains(cure), "{name}: {advice}");
    }
}

#[test]
fn a_cause_names_no_version_that_the_input_contradicts() {
    let version =
        regex::Regex::new(r"(PyTorch|CUDA|cuDNN|cuBLAS|NCCL|river)( before)? \d").unwrap();
    for rule in &TABLES.rules {
        let text = format!("{} {:?}", rule.summary, rule.advice);
        assert!(!version.is_match(&text) || !rule.versions.is_empty(), "{text}");
    }
    for (error, named, later) in [
        ("Error: No execution plans support the graph.", "2.5", "torch==2.9.0"),
        ("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR", "11.7", "torch==2.0.1+cu118"),
        ("Floating point exception on an H20", "12.4.5", "nvidia-cublas-cu12==12.8.4.1"),
        ("_VF.lstm\nCUDNN_STATUS_NOT_SUPPORTED", "cuDNN 9", "nvidia-cudnn-cu12==8.9.2.26"),
    ] {
        let names_it =
            |text: &str| diagnose(text).causes.iter().any(|it| it.summary.contains(named));
        assert!(names_it(error) && !names_it(&format!("{error}\n{later}")), "{error}");
    }
}

#[test]
fn the_hosts_of_the_error_come_first_and_its_time_with_them() {
    let error =
        "[2026-01-05 10:00:07] n3:1:2 [0] NCCL WARN Connection closed by remote peer n7<5>\n";
    let end = "srun: error: n4: task 1: Exited with exit code 1\n";
    // In the middle of a long log too.
    for repeats in [3, 3000] {
        let healthy = HEALTHY.repeat(repeats);
        let facts = diagnose([&healthy, error, &healthy, end].concat()).facts;
        assert_eq!(facts.hosts[..3], ["n3", "n7", "n4"]);
        assert_eq!((facts.hosts.len(), facts.peer.as_deref()), (5, Some("n7")));
        let time = facts.time.unwrap();
        assert_eq!((time.year, time.clock.to_string()), (Some(2026), "10:00:07".into()));
        assert_eq!((time.offset_seconds, time.line), (None, 9 * repeats as u64 + 1));
    }
    assert_eq!(diagnose(HEALTHY).facts.time, None);
    assert_eq!(diagnose(error.replace(' ', "\u{a0}")).facts.time, diagnose(error).facts.time);
    let crowd: String = (0..400).map(|host| format!("w{host}: started\n")).collect();
    let hosts = diagnose(crowd + "w300: CUDA out of memory").facts.hosts;
    assert_eq!((hosts[0].as_str(), hosts.len()), ("w300", facts::MOST_HOSTS));
}

#[test]
fn the_check_is_of_the_environment_that_failed() {
    let error = "File \"/srv/env/lib/python3.9/site-packages/torch/a.py\"\nundefined symbol: x";
    assert_eq!(
        diagnose([HEALTHY, error].concat()).check.unwrap(),
        "gpuvitals check --stack /srv/env"
    );
}
