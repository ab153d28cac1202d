"""Programs that reach Triton through other libraries. programs.py runs each in a process of its own.

Each function prepares a step, which returns every tensor that it computed. Nothing is autotuned by timing.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

Step = Callable[[], list[Tensor]]

DEVICE = "cuda"
VOCABULARY, WIDTH, HEADS, LAYERS, BATCH, LENGTH = 2048, 256, 4, 2, 8, 256


class Layer(nn.Module):
    """Attention is spelt out, so that Inductor writes its kernels."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.first(x)).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        future = torch.ones(LENGTH, LENGTH, dtype=torch.bool, device=x.device).triu(1)
        scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(future, -torch.inf)
        x = x + self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.second(x))))


def transformer() -> Step:
    """A training step in FP32. Its matrix products are cuBLAS's, as they are by default."""
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile

    torch.use_deterministic_algorithms(True)
    config.deterministic = True
    config.triton.autotune_pointwise = False
    AsyncCompile.wait_pool_ready()  # or the first kernels would not go to workers
    layers = [nn.Embedding(VOCABULARY, WIDTH), *(Layer() for _ in range(LAYERS)), nn.LayerNorm(WIDTH)]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, VOCABULARY)).to(DEVICE)
    optimiser = torch.optim.AdamW(model.parameters())

    @torch.compile
    def loss_of(tokens: Tensor) -> Tensor:
        return functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    def step() -> list[Tensor]:
        optimiser.zero_grad()
        loss = loss_of(torch.randint(VOCABULARY, (BATCH, LENGTH + 1), device=DEVICE))
        loss.backward()
        optimiser.step()
        return [loss, *model.parameters(), *(parameter.grad for parameter in model.parameters())]

    return step


def transformer_templates() -> Step:
    """The transformer with matrix products from Inductor's templates, which leaves subptx more to change."""
    from torch._inductor import config

    config.max_autotune_gemm, config.max_autotune_gemm_backends = True, "TRITON"
    config.test_configs.max_mm_configs = 1
    return transformer()


def liger() -> Step:
    """Kernels of Liger (`pip install liger-kernel`), forward and backward."""
    from liger_kernel import ops

    def random(*shape: int, kind: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.randn(shape, dtype=kind, device=DEVICE, requires_grad=True)

    def step() -> list[Tensor]:
        rows, width = 1024, 2048
        x, y, weight, bias = random(rows, width), random(rows, width), random(width), random(width)
        q, k, v = (random(2, 4, 256, 64, kind=torch.float32) for _ in range(3))
        angles, labels = random(1, 256, 64).detach(), torch.randint(width, (rows,), device=DEVICE)
        results = [
            ops.LigerRMSNormFunction.apply(x * 1, weight, 1e-6),
            ops.LigerLayerNormFunction.apply(x * 1, weight, bias, 1e-6),
            ops.LigerSiLUMulFunction.apply(x * 1, y * 1),
            ops.LigerGELUMulFunction.apply(x * 1, y * 1),
            ops.LigerSoftmaxFunction.apply(x * 1),
            *ops.LigerRopeFunction.apply(q * 1, k * 1, angles.cos(), angles.sin()),
            ops.LigerCrossEntropyFunction.apply(x * 1, labels, None)[0],
            ops.LigerJSDFunction.apply(x.float().log_softmax(1), y.detach().float().log_softmax(1)),
            ops.LigerFusedNeighborhoodAttentionFunction.apply(q, k, v),
        ]
        torch.autograd.backward(results, [torch.randn_like(result) for result in results])
        return results + [each.grad for each in (x, y, weight, bias, q, k, v)]

    return step
