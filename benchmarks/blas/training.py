"""FP32 training steps with and without `subptx.blas.enable()`.

    python -m benchmarks.blas.training -o results.json

A step is a forward pass, a backward pass and SGD, on random inputs. It is timed by the host's clock, so the
host's work counts. Modes take turns, and cuBLAS runs twice as a control. Gradients are compared with FP64's.
"""

import argparse
import copy
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import subptx
from subptx.runtime.comparison import noise, speedup
from subptx.runtime.timer import interleaved


def mlp(width: int, layers: int) -> nn.Module:
    return nn.Sequential(*(each for _ in range(layers) for each in (nn.Linear(width, width), nn.GELU())))


def transformer(width: int, layers: int) -> nn.Module:
    layer = partial(
        nn.TransformerEncoderLayer, width, 16, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
    )
    return nn.Sequential(*(layer() for _ in range(layers)))


MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], int]] = {
    "transformer": (partial(transformer, 1024, 4), (16, 512, 1024), 1),
    "mlp": (partial(mlp, 4096, 4), (4096, 4096), 1),
    "tiny": (partial(mlp, 64, 12), (32, 64), 10),
}
"""Each with its input's shape, and the steps that are timed together."""


def gradients(model: nn.Module, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    loss = nn.functional.mse_loss(model(x), target)
    return torch.cat(
        [each.double().flatten() for each in torch.autograd.grad(loss, list(model.parameters()))]
    )


def measure(name: str, seconds: float) -> dict[str, Any]:
    make, shape, steps = MODELS[name]
    model, (x, target) = make().cuda(), torch.randn(2, *shape, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    exact, errors = gradients(copy.deepcopy(model).double(), x.double(), target.double()), {}
    for label, switch in (("cublas_error", subptx.blas.disable), ("error", subptx.blas.enable)):
        switch()
        errors[label] = float((gradients(model, x, target) - exact).norm() / exact.norm())

    def timer(switch: Callable[[], None]) -> float:
        switch()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), target).backward()
            optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    modes = subptx.blas.disable, subptx.blas.enable, subptx.blas.disable
    theirs, ours, control = interleaved([partial(timer, each) for each in modes], seconds).T
    subptx.blas.disable()
    times = {"cublas_seconds": float(np.median(theirs)), "seconds": float(np.median(ours))}
    return {**times, "speedup": speedup(ours, theirs), "noise": noise(control, theirs), **errors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, default=Path("/dev/stdout"))
    parser.add_argument("--seconds", type=float, default=2.0, help="how long to time each model")
    options = parser.parse_args()
    torch.manual_seed(0)
    models = {name: measure(name, options.seconds) for name in MODELS}
    results = {"format": 1, "gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "models": models}
    options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
