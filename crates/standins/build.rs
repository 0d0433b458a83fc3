//! Compiles the self-tests' own kernels for the CPU.

const KERNELS: &str = "../nvidia/src/kernels";
const SHIM: &str = "src/cuda/kernels.c";

fn main() {
    println!("cargo::rerun-if-changed={KERNELS}");
    println!("cargo::rerun-if-changed={SHIM}");
    let mut build = cc::Build::new();
    build
        .file(SHIM)
        .include(KERNELS)
        .opt_level(2)
        .flag("-fno-strict-aliasing")
        .flag("-ffp-contract=off");
    // On a GPU, `char` is signed whatever the host.
    build.flag("-fsigned-char").extra_warnings(false).compile("kernels");
}
