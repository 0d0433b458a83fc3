"""The `jax:` cases. Every answer is checked against NumPy in `f64`."""

from __future__ import annotations

import pkgutil
import time
from typing import Any

import jax
import numpy as np
from worker import UnsupportedError, WrongResultError

GPU = "gpu"
BATCH, WIDTH, HIDDEN = 256, 256, 1024
TIMED_CALLS = 50
# Of an error's norm to its tensor's. It allows for TF32.
TOLERANCE = 0.01


def run(keys: dict[str, str]) -> dict[str, Any]:
    try:
        gpu = jax.devices(GPU)[0]
    except RuntimeError as error:
        if not has_cuda():
            raise UnsupportedError(f"JAX {jax.__version__} is installed without CUDA") from error
        raise
    return {"import": add, "train": train}[keys["of"]](gpu)


def has_cuda() -> bool:
    plugins = (module.name for module in pkgutil.iter_modules())
    return "+cuda" in jax.lib.__version__ or any(name.startswith("jax_cuda") for name in plugins)


def check(name: str, found: object, expected: Any) -> None:
    error = np.linalg.norm(np.asarray(found, np.float64) - expected) / np.linalg.norm(expected)
    if not error <= TOLERANCE:
        raise WrongResultError(f"{name} is off by {error:.1%}")


def add(gpu: object) -> dict[str, Any]:
    values = np.arange(1024, dtype=np.float32)
    check("a sum", jax.device_put(values, gpu) + 1000, values + 1000)
    return {}


def train(gpu: Any) -> dict[str, Any]:
    """One step of a network with a hidden layer, which learns to give back its input."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(BATCH, WIDTH))
    up, down = (random.normal(size=it) / it[0] ** 0.5 for it in ((WIDTH, HIDDEN), (HIDDEN, WIDTH)))

    def loss(weights: list[jax.Array], batch: jax.Array) -> jax.Array:
        return ((jax.numpy.tanh(batch @ weights[0]) @ weights[1] - batch) ** 2).sum() / 2

    *weights, batch = (jax.device_put(it.astype(np.float32), gpu) for it in (up, down, inputs))
    step, start = jax.jit(jax.value_and_grad(loss)), time.perf_counter()
    found, gradients = jax.block_until_ready(step(weights, batch))
    first_seconds = time.perf_counter() - start

    hidden = np.tanh(inputs @ up)
    miss = hidden @ down - inputs
    check("the loss", found, (miss**2).sum() / 2)
    check("the first layer's gradient", gradients[0], inputs.T @ (miss @ down.T * (1 - hidden**2)))
    check("the second layer's gradient", gradients[1], hidden.T @ miss)

    times = []
    for _ in range(TIMED_CALLS):
        start = time.perf_counter()
        jax.block_until_ready(step(weights, batch))
        times.append(time.perf_counter() - start)
    memory = (gpu.memory_stats() or {}).get("peak_bytes_in_use")
    return {"seconds": min(times), "memory_bytes": memory, "first_result_seconds": first_seconds}
