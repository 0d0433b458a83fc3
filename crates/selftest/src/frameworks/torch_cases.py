"""The `torch:` cases. Every answer is checked against `f64` on the CPU."""

from __future__ import annotations

import copy
import importlib.util
import os
import shutil
import sysconfig
import time
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from worker import UnsupportedError, WrongResultError

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

GPU = "cuda"
STEPS = 3
TIMED_CALLS = 10
# The timed batch is this many times the checked one, so that the GPU has work to do.
TIMED_BATCHES = 32
# Of an error's norm to its tensor's. `f32` allows for TF32.
TOLERANCES = {torch.float32: 0.01, torch.float16: 0.03, torch.bfloat16: 0.05}


def run(keys: dict[str, str]) -> dict[str, Any]:
    if not torch.backends.cuda.is_built():
        raise UnsupportedError(f"PyTorch {torch.__version__} was built without CUDA")
    torch.manual_seed(0)
    if keys["of"] == "attention":
        attention(keys["with"])
        return {}
    return {"import": multiply, "train": train, "compile": compile_function}[keys["of"]]()


def narrow_type() -> torch.dtype:
    return torch.bfloat16 if torch.cuda.get_device_capability() >= (8, 0) else torch.float16


def check(
    name: str, found: Tensor, expected: Tensor, dtype: torch.dtype, least: float = 0.0
) -> None:
    """A tensor whose norm is under `least` is mostly rounding, and is held to that instead."""
    found, expected = found.detach().cpu().double(), expected.detach()
    error = float((found - expected).norm()) / max(float(expected.norm()), least)
    if not found.isfinite().all():
        raise WrongResultError(f"{name} is not finite")
    if error > TOLERANCES[dtype]:
        raise WrongResultError(f"{name} is off by {error:.1%}")


def measure(work: Callable[[], object]) -> dict[str, Any]:
    """The least time of several calls, and the most memory that they add to what is in use."""
    work()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    times, before = [], torch.cuda.memory_allocated()
    for _ in range(TIMED_CALLS):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "memory_bytes": torch.cuda.max_memory_allocated() - before}


def multiply() -> dict[str, Any]:
    matrix = torch.randn(64, 64)
    on_gpu = matrix.to(GPU)
    check(
        "a product",
        (on_gpu @ on_gpu).sin(),
        (matrix.double() @ matrix.double()).sin(),
        torch.float32,
    )
    return {}


def transformer() -> tuple[nn.Module, Tensor]:
    def layer() -> nn.Module:
        return nn.TransformerEncoderLayer(
            128, 2, 512, 0.0, "gelu", batch_first=True, norm_first=True
        )

    head = [nn.LayerNorm(128), nn.Flatten(), nn.Linear(128 * 128, 10)]
    return nn.Sequential(nn.Embedding(256, 128), layer(), layer(), *head), torch.randint(
        256, (4, 128)
    )


def convolutional_network() -> tuple[nn.Module, Tensor]:
    def block(inputs: int, outputs: int, stride: int, groups: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, groups=groups, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.SiLU()]

    body = [*block(3, 32, 1), *block(32, 64, 2), *block(64, 64, 1, groups=64)]
    head = [nn.AvgPool2d(4), nn.Flatten(), nn.Linear(64 * 4 * 4, 10)]
    return nn.Sequential(*body, *head), torch.randn(8, 3, 32, 32)


def step(model: nn.Module, inputs: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """Trains on one batch, and gives the loss and each gradient."""
    model.zero_grad()
    with torch.autocast(GPU, narrow_type(), enabled=dtype == narrow_type()):
        loss = functional.cross_entropy(
            model(inputs), torch.arange(len(inputs), device=inputs.device) % 10
        )
    loss.backward()
    with torch.no_grad():
        for weights in model.parameters():
            weights.sub_(weights.grad, alpha=1e-4)
    gradients = {f"the gradient of {name}": it.grad for name, it in model.named_parameters()}
    return {"the loss": loss.detach(), **gradients}


def train() -> dict[str, Any]:
    timed = []
    for build in transformer, convolutional_network:
        model, inputs = build()
        exact = copy.deepcopy(model).double()
        wide = inputs.double() if inputs.is_floating_point() else inputs
        on_gpu = {dtype: copy.deepcopy(model).to(GPU) for dtype in (torch.float32, narrow_type())}
        for count in range(1, STEPS + 1):
            expected = {name: it.clone() for name, it in step(exact, wide, torch.float64).items()}
            least = 0.01 * max(float(it.norm()) for it in expected.values())
            for dtype, copied in on_gpu.items():
                for name, found in step(copied, inputs.to(GPU), dtype).items():
                    place = f"in step {count} of the {build.__name__.replace('_', ' ')} in {dtype}, {name}"
                    check(place, found, expected[name], dtype, least)
        timed.append((on_gpu[narrow_type()], torch.cat([inputs] * TIMED_BATCHES).to(GPU)))
    return measure(lambda: [step(model, batch, narrow_type()) for model, batch in timed])


def with_gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], incoming: Tensor
) -> list[Tensor]:
    inputs = [it.detach().requires_grad_() for it in inputs]
    output = function(*inputs)
    return [output.detach(), *torch.autograd.grad(output, inputs, incoming)]


def on_cpu(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [it.cpu().double() for it in tensors]


def gated_norm(values: Tensor, gate: Tensor) -> Tensor:
    return values * (values.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * functional.silu(gate)


def compile_function() -> dict[str, Any]:
    compilers = os.environ.get("CC", "").split()[:1] or ["gcc", "clang"]
    if not hasattr(torch, "compile") or not importlib.util.find_spec("triton"):
        raise UnsupportedError("this PyTorch has no compiler for GPUs")
    if not any(map(shutil.which, compilers)):
        raise UnsupportedError("there is no C compiler, which torch.compile needs")
    if not os.path.exists(sysconfig.get_config_var("INCLUDEPY") + "/Python.h"):
        raise UnsupportedError("Python's C headers are missing, which torch.compile needs")
    if torch.cuda.get_device_capability() < (7, 0):
        raise UnsupportedError("the GPU is too old for Triton")

    tensors = [torch.randn(512, 1024, device=GPU) for _ in range(3)]
    start, compiled = time.perf_counter(), torch.compile(gated_norm, fullgraph=True)
    found = with_gradients(compiled, tensors[:2], tensors[2])
    seconds, exact = time.perf_counter() - start, on_cpu(tensors)
    names = "the output", "the values' gradient", "the gate's gradient"
    for name, got, expected in zip(names, found, with_gradients(gated_norm, exact[:2], exact[2])):
        check(name, got, expected, torch.float32)
    measured = measure(
        lambda: [with_gradients(compiled, tensors[:2], tensors[2]) for _ in range(10)]
    )
    return {**measured, "seconds": measured["seconds"] / 10, "first_result_seconds": seconds}


def transposed_in_memory(tensor: Tensor) -> Tensor:
    """The same values, with the heads' axis inside the sequence's."""
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def attention(use: str) -> None:
    if not hasattr(functional, "scaled_dot_product_attention"):
        raise UnsupportedError("this PyTorch has no fused attention")
    dtype = torch.float16 if use == "mixed-types" else narrow_type()
    # PyTorch caches its plans by shape, so each use has a length of its own.
    length = {"input-layouts": 320, "gradient-layouts": 384, "cudnn-graph": 1100}.get(use, 256)
    *inputs, incoming = (torch.randn(2, 4, length, 64, device=GPU, dtype=dtype) for _ in range(4))
    allowed = torch.ones(length, length, device=GPU, dtype=torch.bool).tril()
    hidden = torch.zeros(length, length, device=GPU).masked_fill(~allowed, -torch.inf)
    bias = torch.randn(length, length, device=GPU, dtype=dtype)
    # For each use, what the call is given, and what that adds to the scores.
    masks: dict[str, tuple[dict[str, Any], Tensor]] = {
        "causal": ({"is_causal": True}, hidden),
        "bool-mask": ({"attn_mask": allowed}, hidden),
        "bias": ({"attn_mask": bias}, bias),
        "mixed-types": ({"attn_mask": hidden}, hidden),
    }
    options, added = masks.get(use, ({}, torch.zeros(())))

    def fused(*tensors: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(*tensors, **options)

    def plain(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return (query @ key.transpose(2, 3) / 8 + added.cpu().double()).softmax(-1) @ value

    calls = [(inputs, incoming)]
    if use == "input-layouts":
        calls.append((list(map(transposed_in_memory, inputs)), incoming))
    if use == "gradient-layouts":
        calls.append((inputs, transposed_in_memory(incoming)))
    expected = with_gradients(plain, on_cpu(inputs), incoming.cpu().double())
    for count, call in enumerate(calls, 1):
        try:
            found = replayed(fused, *call) if use == "cudnn-graph" else with_gradients(fused, *call)
        except RuntimeError as error:
            if any(
                words in str(error)
                for words in ("invalid dtype for bias", "No available kernel", "No viable backend")
            ):
                raise UnsupportedError(error) from error
            raise
        for name, got, right in zip(("the output", "dQ", "dK", "dV"), found, expected):
            check(f"in call {count}, {name}", got, right, dtype)


def replayed(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], incoming: Tensor
) -> list[Tensor]:
    """As `with_gradients`, on cuDNN and from a recorded graph."""
    if not importlib.util.find_spec("torch.nn.attention"):
        raise UnsupportedError("this PyTorch has no attention through cuDNN")
    backends = importlib.import_module("torch.nn.attention")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with backends.sdpa_kernel(backends.SDPBackend.CUDNN_ATTENTION):
        with torch.cuda.stream(stream):
            with_gradients(function, inputs, incoming)
        with torch.cuda.graph(graph, stream=stream):
            found = with_gradients(function, inputs, incoming)
    for _ in range(STEPS):
        graph.replay()
    torch.cuda.synchronize()
    return found
