#!/usr/bin/env python3
"""Checks crates/nvidia/src/sys against NVIDIA's headers of every supported version. Needs no GPU.

usage: scripts/check-abi.py [FOLDER]

It needs pip and a C++ compiler. Wheels that FOLDER (default: target/abi) lacks are downloaded
into it, about 3 GB in all. Each signature, constant and struct becomes a static_assert. Names
that a version does not have are listed, and are no error unless no version has them.
"""

import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parent.parent
SYS = ROOT / "crates/nvidia/src/sys"

CUDA_11 = ["nvidia-cuda-runtime-cu11==11.8.89", "nvidia-cuda-nvcc-cu11==11.8.89"]
CUDA_12 = [
    "nvidia-cuda-runtime-cu12==12.9.79",
    "nvidia-cuda-nvcc-cu12==12.9.86",
    "nvidia-cuda-cccl-cu12==12.9.27",
]
CUDA_13 = ["nvidia-cuda-runtime==13.0.96", "nvidia-cuda-crt==13.0.88", "nvidia-cuda-cccl==13.0.85"]

# For each file of declarations: its header, and the sets of wheels to check it against.
TARGETS = {
    "cuda.rs": ("cuda.h", [CUDA_11, CUDA_12, CUDA_13]),
    "cublas.rs": (
        "cublasLt.h",
        [
            ["nvidia-cublas-cu11==11.11.3.6", *CUDA_11],
            ["nvidia-cublas-cu12==12.9.1.4", *CUDA_12],
            ["nvidia-cublas==13.1.0.3", *CUDA_13],
        ],
    ),
    "nccl.rs": (
        "nccl.h",
        [["nvidia-nccl-cu11==2.14.3", *CUDA_11], ["nvidia-nccl-cu13==2.28.9", *CUDA_13]],
    ),
    "nvml.rs": (
        "nvml.h",
        [["nvidia-nvml-dev==13.0.87"], ["nvidia-nvml-dev==13.1.115"], ["nvidia-nvml-dev==13.5.79"]],
    ),
    "cudnn.rs": (
        "cudnn.h",
        [
            ["nvidia-cudnn-cu11==8.9.6.50", *CUDA_11],
            ["nvidia-cudnn-cu12==9.1.0.70", *CUDA_12],
            ["nvidia-cudnn-cu13==9.19.0.56", *CUDA_13],
        ],
    ),
}

# Rust's names for types, and the rule by which one of ours fits one of theirs.
PRELUDE = """
#include <cstddef>
#include <cstdint>
#include <type_traits>
using namespace std;
using c_void = void; using c_char = char; using c_int = int; using c_uint = unsigned;
using u8 = uint8_t; using i32 = int32_t; using u32 = uint32_t; using f32 = float;
using i64 = int64_t; using u64 = uint64_t; using usize = size_t;
struct Handle; struct Address;
template <class T, size_t N> struct Array { T items[N]; };

template <class Ours, class Theirs> constexpr bool fits() {
    using To = remove_pointer_t<Ours>;
    using TheirTo = remove_pointer_t<Theirs>;
    if constexpr (is_same_v<Ours, Handle>) return is_pointer_v<Theirs>;
    else if constexpr (is_same_v<Ours, Address>)
        return is_pointer_v<Theirs> || is_same_v<Theirs, unsigned long long>;
    else if constexpr (is_pointer_v<Ours> != is_pointer_v<Theirs>) return false;
    else if constexpr (is_pointer_v<Ours>)
        return (!is_const_v<To> || is_const_v<TheirTo>)
            && fits<remove_const_t<To>, remove_const_t<TheirTo>>();
    else if constexpr (is_void_v<Ours> || is_void_v<Theirs>) return is_same_v<Ours, Theirs>;
    else if constexpr (sizeof(Ours) != sizeof(Theirs)) return false;
    else if constexpr (is_enum_v<Theirs>) return is_integral_v<Ours>;
    else if constexpr (is_class_v<Ours>) return !is_scalar_v<Theirs> && alignof(Ours) >= alignof(Theirs);
    else return is_integral_v<Ours> == is_integral_v<Theirs> && is_signed_v<Ours> == is_signed_v<Theirs>;
}

template <class R, class... Ours, class TheirR, class... Theirs>
constexpr bool same_call(R (*)(Ours...), TheirR (*)(Theirs...)) {
    if constexpr (sizeof...(Ours) != sizeof...(Theirs)) return false;
    else return fits<R, TheirR>() && (fits<Ours, Theirs>() && ...);
}
"""


def in_cpp(rust: str) -> str:
    """Spells a Rust type in C++."""
    if pointer := re.fullmatch(r"\*(const|mut) (.+)", rust):
        return in_cpp(pointer[2]) + (" const*" if pointer[1] == "const" else "*")
    if array := re.fullmatch(r"\[(.+); (\d+)\]", rust):
        return f"Array<{in_cpp(array[1])}, {array[2]}>"
    return rust


def fields(text: str) -> list[tuple[str, str]]:
    """The names and types in a list of parameters or fields."""
    return [(name, in_cpp(kind.strip())) for name, kind in re.findall(r"(\w+): ([^,]+)", text)]


def assertion(holds: str, subject: str) -> str:
    return f'static_assert({holds}, "MISMATCH {subject}");\n'


def call_check(name: str, parameters: str, result: str) -> str:
    ours = f"({result} (*)({', '.join(kind for _, kind in fields(parameters))})) nullptr"
    # We look symbols up by name, so a macro that leads to a newer one must not count.
    return f"#undef {name}\n" + assertion(f"same_call({ours}, &{name})", name)


def checks(rust: str) -> Iterator[tuple[str, str]]:
    """NVIDIA's name for each of our declarations, and the C++ that checks it."""
    named_type = (
        r"/// `(\w+)`\n(?:#.*\n)*pub\(crate\) (?:type (\w+) = (.+);|struct (\w+) \{([^}]*)\})"
    )
    for theirs, alias, kind, struct, body in re.findall(named_type, rust):
        members = fields(body)
        laid_out = " ".join(f"{kind} {name};" for name, kind in members)
        code = (
            f"using {alias} = {in_cpp(kind)};\n"
            if alias
            else f"struct {struct} {{ {laid_out} }};\n"
        )
        code += assertion(f"fits<{alias or struct}, {theirs}>()", theirs)
        for name, kind in members:
            place = f"offsetof({struct}, {name}) == offsetof({theirs}, {name})"
            code += assertion(
                f"{place} && fits<{kind}, decltype({theirs}::{name})>()", f"{theirs}.{name}"
            )
        yield theirs, code
    for name, value in re.findall(r"const (\w+): \w+ = ([^;]+);", rust):
        yield name, assertion(f"(i64) {name} == {value.replace('_', '')}", name)
    for name, parameters in re.findall(r"\bfn (\w+)\(([^)]*)\);", rust):
        yield name, call_check(name, parameters, "c_int")
    for parameters, result in re.findall(r"type GetVersion = .*fn\((.*)\) -> (\w+);", rust):
        yield "cudnnGetVersion", call_check("cudnnGetVersion", parameters, result)


def wheel(folder: Path, requirement: str) -> Path:
    pattern = requirement.replace("-", "_").replace("==", "-") + "-*.whl"
    if not any(folder.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--only-binary=:all:", "--dest", folder, requirement], check=True)
    return next(folder.glob(pattern))


def unpack_headers(path: Path, into: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            parts = PurePosixPath(member.filename).parts
            if "include" in parts[:-1]:
                member.filename = "/".join(parts[parts.index("include") + 1 :])
                archive.extract(member, into)
    # For C++, cuBLAS overloads some functions with wrappers, which no library exports.
    for header in into.glob("cublas*.h"):
        header.write_bytes(
            re.sub(rb"(static inline \w+\s+\w+Ex)\(", rb"\1Wrapper(", header.read_bytes())
        )


def compile_cpp(source: str, headers: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-w", "-I", str(headers), *flags]
    return subprocess.run(
        [*compiler, "-xc++", "-"], input=source, capture_output=True, text=True, check=False
    )


def compare(declared: dict[str, str], header: str, headers: Path) -> tuple[set[str], list[str]]:
    """Gives the names that these headers lack, and what does not match them."""
    # The first macro brings back the declarations of older symbols, which libcuda still exports.
    start = f"#define __CUDA_API_VERSION_INTERNAL\n#include <{header}>\n"
    expanded = compile_cpp(start, headers, "-E", "-dD").stdout
    renames = r"(?m)^#(define \w+ +\S*cu\w+_v\d.*|undef .*)$"
    absent = declared.keys() - set(re.findall(r"\w+", re.sub(renames, "", expanded)))
    asserts = "".join(code for name, code in declared.items() if name not in absent)
    compiled = compile_cpp(start + PRELUDE + asserts, headers, "-fsyntax-only")
    mismatches = sorted(set(re.findall(r"MISMATCH ([\w.]+)", compiled.stderr)))
    if compiled.returncode and not mismatches:
        sys.exit(compiled.stderr)
    return absent, mismatches


def main() -> None:
    if len(sys.argv) > 2 or sys.argv[-1].startswith("-"):
        sys.exit(__doc__)
    folder = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "target/abi"
    faults = 0
    for file, (header, versions) in TARGETS.items():
        declared = dict(checks((SYS / file).read_text()))
        nowhere = set(declared)
        for wheels in versions:
            with tempfile.TemporaryDirectory() as headers:
                for requirement in wheels:
                    unpack_headers(wheel(folder, requirement), Path(headers))
                absent, mismatches = compare(declared, header, Path(headers))
            print(f"{wheels[0]}: {len(declared) - len(absent)} names checked")
            for label, names in ("absent", sorted(absent)), ("MISMATCH", mismatches):
                if names:
                    print(f"  {label}: {', '.join(names)}")
            nowhere &= absent
            faults += len(mismatches)
        if nowhere:
            print(f"{file}: IN NO VERSION: {', '.join(sorted(nowhere))}")
        faults += len(nowhere)
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
