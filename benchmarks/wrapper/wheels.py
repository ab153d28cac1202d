"""Whether torchaudio and torchvision give the same bits from optimised wheels. Needs a Hopper GPU.

    for wheel in torch*.whl; do subptx optimize $wheel --arch sm_90 -o fast/$wheel; done
    pip install --no-deps --target A torch*.whl
    pip install --no-deps --target B fast/torch*.whl
    python -m benchmarks.wrapper.wheels A B

It is written for torchaudio 2.11 and torchvision 0.26, beside PyTorch 2.11. Their CUDA operators run on
random inputs, forward and backward. An output of A that differs from run to run is listed as not repeatable.
"""

import hashlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

REPEATS = 3
DEVICE = "cuda"
Outputs = dict[str, torch.Tensor]


def audio(kind: torch.dtype) -> Outputs:
    """Alignment, filtering and the transducer loss, where they take this type.

    Beam search is left out: on these inputs it faults in the unchanged wheel too.
    """
    from torchaudio import functional

    scores, tokens = torch.randn(4, 200, 40).log_softmax(2).to(DEVICE, kind), torch.randint(1, 39, (4, 50))
    path, costs = functional.forced_align(scores[:1], tokens[:1].to(DEVICE))
    results = {"forced_align path": path, "forced_align costs": costs}
    labels, frames, lengths = (
        x.int().to(DEVICE) for x in (tokens, torch.full([4], 200), torch.full([4], 50))
    )
    if kind != torch.float16:
        poles, zeros = (torch.tensor(x).to(scores) for x in ([1, -0.5, 0.2], [0.3, 0.2, 0.1]))
        results["lfilter"] = functional.lfilter(torch.randn(8, 999).to(scores), poles, zeros)
    if kind != torch.float64:
        logits = torch.randn(4, 200, 51, 300).to(scores).requires_grad_()
        results["rnnt_loss"] = loss = functional.rnnt_loss(logits, labels, frames, lengths, reduction="none")
        results["rnnt_loss by logits"] = torch.autograd.grad(loss.sum(), logits)[0]
    return results


def vision(kind: torch.dtype) -> Outputs:
    """Gradients are summed with atomics, so the samples lie too far apart to meet."""
    ops = torch.ops.torchvision
    shapes = (16, 36, 40, 40), (8, 36, 1, 1), (16, 2, 10, 10), (16, 1, 10, 10), (8,)
    arrays = ((torch.rand(shape) * 2 - 1).to(DEVICE, kind).requires_grad_() for shape in shapes)
    image, weight, offset, mask, bias = arrays
    corners = torch.rand(300, 2) * 10
    boxes = torch.cat([corners, corners + 21 + torch.rand(300, 2) * 8], 1).to(DEVICE, kind)
    regions = torch.cat([torch.arange(16)[:, None].to(boxes), boxes[:16]], 1)
    results = {
        "nms": ops.nms(boxes, torch.randperm(300).to(boxes), 0.7),
        "roi_align": ops.roi_align(image, regions, 1.0, 7, 7, 1, True),
        "roi_pool": ops.roi_pool(image, regions, 1.0, 2, 2)[0],
        "ps_roi_align": ops.ps_roi_align(image, regions, 1.0, 3, 3, 1)[0],
        "ps_roi_pool": ops.ps_roi_pool(image, regions, 1.0, 3, 3)[0],
        "deform_conv2d": ops.deform_conv2d(image, weight, offset, mask, bias, 4, 4, 0, 0, *[1] * 4, True),
    }
    inputs = {"image": image, "offset": offset, "mask": mask}
    for name, result in list(results.items())[1:]:
        gradients = torch.autograd.grad(result, [*inputs.values()], result.detach(), allow_unused=True)
        results |= {f"{name} by {x}": y for x, y in zip(inputs, gradients, strict=True) if y is not None}
    return results


def hashes(folder: Path) -> Iterator[tuple[str, str]]:
    """The name and a hash of each output, several times over."""
    sys.path.insert(0, str(folder))
    torch.ops.load_library(folder / "torchvision" / "_C.so")
    for kind in (torch.float16, torch.float32, torch.float64) * REPEATS:
        torch.manual_seed(0)
        for name, result in (audio(kind) | vision(kind)).items():
            yield f"{name}, {kind}", hashlib.sha256(result.detach().cpu().numpy().tobytes()).hexdigest()


def main() -> None:
    """Each folder gets a process of its own, since both define the same operators."""
    first, *others = map(Path, sys.argv[1:])
    if not others:
        return print(json.dumps(list(hashes(first))))
    child = subprocess.Popen([sys.executable, __file__, others[0]], stdout=subprocess.PIPE)
    old, new = list(hashes(first)), json.loads(child.communicate()[0])
    verdicts: dict[str, list[str]] = {"identical": [], "different": [], "not_repeatable": []}
    for name in dict(old):
        before, after = ({digest for each, digest in side if each == name} for side in (old, new))
        verdict = "not_repeatable" if len(before) > 1 else "identical" if before == after else "different"
        verdicts[verdict].append(name)
    libraries = sorted(str(path.relative_to(first)) for path in first.glob("torch*/**/*.so"))
    changed = [x for x in libraries if (first / x).read_bytes() != (others[0] / x).read_bytes()]
    print(
        json.dumps(
            {"format": 1, "gpu": torch.cuda.get_device_name(), "changed": changed, **verdicts}, indent=2
        )
    )


if __name__ == "__main__":
    main()
