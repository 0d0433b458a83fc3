"""Answers a supervisor's requests, as `frameworks::Answer`. Its argument is the cases' source.

It and the cases run on whatever Python the stack has, from 3.8 on.
"""

from __future__ import annotations

import json
import os
import queue
import resource
import signal
import socket
import sys
import threading
import time
import traceback
import types
from typing import Any

LONGEST_MESSAGE = 1000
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


def listen(channel: socket.socket, requests: queue.Queue[str]) -> None:
    """Ends the process as soon as the supervisor lets go of it."""
    try:
        for line in channel.makefile():
            requests.put(line)
    finally:
        os.kill(os.getpid(), signal.SIGKILL)


class Worker:
    def __init__(self, source: str) -> None:
        self.source = source
        self.cases = types.ModuleType("cases")
        self.import_seconds = 0.0

    def perform(self, request: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        if "Load" in request:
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
    channel = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.update(SETTINGS)
    sys.modules["worker"] = sys.modules["__main__"]
    worker = Worker(sys.argv.pop())
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=listen, args=(channel, requests), daemon=True).start()
    while True:
        reply = {"Framework": worker.answer(json.loads(requests.get()))}
        channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
