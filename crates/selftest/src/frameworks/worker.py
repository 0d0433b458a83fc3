"""Answers a supervisor's requests, as `frameworks::Answer`. Its argument is the cases' source.

It and the cases run on whatever Python the stack has, from 3.8 on.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import resource
import signal
import socket
import sys
import time
import traceback
import types
from typing import Any

LONGEST_MESSAGE = 1000
PR_SET_PDEATHSIG = 1
# What a temporary folder says when it is full, or may hold no programs.
HOST_TROUBLE = ("No space left on device", "Disk quota exceeded", "failed to map segment")
SETTINGS = {
    # Every GPU has a worker, and jobs may share the processors.
    "OMP_NUM_THREADS": "2",
    "OPENBLAS_NUM_THREADS": "2",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
}


class WrongResultError(Exception):
    """The framework's answer is not the right one."""


class UnsupportedError(Exception):
    """The stack or the GPU lacks what the case needs."""


def cache_bytecode(package: str) -> None:
    """Some installers leave none, and an import then takes twice as long, every time."""
    found = importlib.util.find_spec(package)
    if found and found.cached and not os.path.exists(found.cached):
        sys.pycache_prefix = os.path.expanduser("~/.cache/gpuvitals/bytecode")
        sys.dont_write_bytecode = False


class Worker:
    def __init__(self, source: str) -> None:
        self.source = source
        self.cases = types.ModuleType("cases")
        self.import_seconds = 0.0

    def perform(self, request: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        if "Load" in request:
            cache_bytecode(request["Load"]["library"].lower())
            sys.modules["cases"] = self.cases
            exec(compile(self.source, "<gpuvitals>", "exec"), vars(self.cases))  # noqa: S102
            self.import_seconds = time.perf_counter() - start
            return {}
        keys = dict(pair.split("=") for pair in request["Run"][0].split(":")[1].split(","))
        measured: dict[str, Any] = self.cases.run(keys)
        if keys["of"] == "import":
            measured["first_result_seconds"] = self.import_seconds + time.perf_counter() - start
        return measured

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"pass": self.perform(request)}
        except WrongResultError as error:
            return {"wrong": str(error)}
        except UnsupportedError as error:
            return {"unsupported": str(error)[:LONGEST_MESSAGE]}
        except BaseException as error:  # noqa: BLE001
            trouble = next((it for it in HOST_TROUBLE if it in str(error)), None)
            if trouble and "Run" in request:
                return {"skipped": f"the temporary folder is of no use ({trouble}); set TMPDIR"}
            words = f"{type(error).__name__}: {error}".split()
            texts = {
                "message": " ".join(words)[:LONGEST_MESSAGE],
                "traceback": traceback.format_exc(),
            }
            # A lone surrogate, as from a path that is not UTF-8, would make the reply unreadable.
            return {
                "raised": {
                    key: text.encode(errors="replace").decode() for key, text in texts.items()
                }
            }


def main() -> None:
    # The supervisor's thread outlives us. A thread of our own could not end a call that holds the GIL.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.update(SETTINGS)
    sys.modules["worker"] = sys.modules["__main__"]
    worker = Worker(sys.argv.pop())
    for request in channel.makefile():
        reply = {"Framework": worker.answer(json.loads(request))}
        channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
