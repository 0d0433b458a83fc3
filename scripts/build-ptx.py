#!/usr/bin/env python3
"""Compiles the self-tests' kernels to the PTX that the binary embeds. Needs no GPU.

usage: pip install nvidia-cuda-nvrtc-cu11==11.8.89 && scripts/build-ptx.py [--check]

A driver refuses PTX newer than itself, so the output is marked with the instruction set of
CUDA 11.0 and targets the oldest GPU that CUDA 12 supports. The hardware's kernels are also
compiled for each later generation of tensor core.
"""

import ctypes
import importlib.metadata
import re
import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parent.parent / "crates/nvidia/src/kernels"
# Each file of PTX, with its source and its compute capability.
OUTPUTS = {"kernels.ptx": ("kernels.cu", 50)} | {
    f"hardware-{target}.ptx": ("hardware.cu", target) for target in (50, 75, 80)
}
ISA = ".version 7.0"


def load_nvrtc() -> ctypes.CDLL:
    wheel = importlib.metadata.distribution("nvidia-cuda-nvrtc-cu11")
    folder = Path(str(wheel.locate_file("nvidia/cuda_nvrtc/lib")))
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so*"))))
    return ctypes.CDLL(str(next(folder.glob("libnvrtc.so*"))))


def fetch(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def compile_to_ptx(name: str, target: int) -> str:
    nvrtc, program = load_nvrtc(), ctypes.c_void_p()
    source = (KERNELS / name).read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name.encode(), 0, None, None)
    flags = [f"--gpu-architecture=compute_{target}", "--std=c++17", f"-I{KERNELS}"]
    if nvrtc.nvrtcCompileProgram(program, 3, (ctypes.c_char_p * 3)(*map(str.encode, flags))):
        sys.exit(fetch(nvrtc, program, "ProgramLog"))
    ptx = fetch(nvrtc, program, "PTX")
    body = re.sub(r"\.version \S+", ISA, ptx[ptx.index(".version") :], count=1)
    return f"// Generated from {name} by scripts/build-ptx.py.\n\n{body.strip()}\n"


def main() -> None:
    for output, (source, target) in OUTPUTS.items():
        ptx, shipped = compile_to_ptx(source, target), KERNELS / output
        if sys.argv[1:] != ["--check"]:
            shipped.write_text(ptx)
        elif shipped.read_text() != ptx:
            sys.exit(f"{shipped} is out of date: run scripts/build-ptx.py")


if __name__ == "__main__":
    main()
