"""Training steps in PyTorch, with a C++ extension and Triton kernels. It prints a digest of the weights."""

import hashlib

import torch
import triton
import triton.language as tl
from torch.utils.cpp_extension import load_inline

KERNEL = """
__global__ void gate(float* out, const float* in, const float* scale, long count, long width) {
  long index = blockIdx.x * long(blockDim.x) + threadIdx.x;
  if (index < count) out[index] = in[index] * scale[index % width] * (1 + index / width % 3);
}
void launch_gate(float* out, const float* in, const float* scale, long count, long width) {
  gate<<<(count + 127) / 128, 128>>>(out, in, scale, count, width);
}
"""
OPERATOR = """
#include <ATen/ops/empty_like.h>
#include <torch/library.h>
void launch_gate(float*, const float*, const float*, long, long);
at::Tensor gate(const at::Tensor& in, const at::Tensor& scale) {
  at::Tensor out = at::empty_like(in);
  long count = in.numel(), width = scale.numel();
  launch_gate(out.data_ptr<float>(), in.data_ptr<float>(), scale.data_ptr<float>(), count, width);
  return out;
}
TORCH_LIBRARY(example, library) { library.def("gate", &gate); }
"""


@triton.jit
def softsign(out, values, gradients, count, backward: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(values + at, at < count)
    divisor = 1 + tl.abs(x)
    result = tl.load(gradients + at, at < count) / (divisor * divisor) if backward else x / divisor
    tl.store(out + at, result, at < count)


class Activation(torch.autograd.Function):
    """softsign(gate(x))"""

    @staticmethod
    def forward(context, x, scale):
        gated, out = torch.ops.example.gate(x, scale), torch.empty_like(x)
        softsign[(triton.cdiv(x.numel(), 128),)](out, gated, gated, x.numel(), False)
        context.save_for_backward(gated, scale)
        return out

    @staticmethod
    def backward(context, gradients):
        (gated, scale), out = context.saved_tensors, torch.empty_like(gradients)
        softsign[(triton.cdiv(out.numel(), 128),)](out, gated, gradients.contiguous(), out.numel(), True)
        return torch.ops.example.gate(out, scale), None


def main():
    flags = ["-arch=sm_90"]  # which keeps the PTX beside the machine code
    load_inline(
        "gate", OPERATOR, KERNEL, extra_cuda_cflags=flags, is_python_module=False, no_implicit_headers=True
    )
    torch.manual_seed(0)
    first, second = torch.nn.Linear(32, 1000).cuda(), torch.nn.Linear(1000, 8).cuda()
    weights = [*first.parameters(), *second.parameters()]
    optimizer, scale = torch.optim.SGD(weights, lr=0.01), torch.rand(1000, device="cuda")
    inputs, targets = torch.randn(8192, 32, device="cuda"), torch.randn(8192, 8, device="cuda")
    for _ in range(10):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(second(Activation.apply(first(inputs), scale)), targets).backward()
        optimizer.step()
    print(hashlib.sha256(b"".join(each.detach().cpu().numpy().tobytes() for each in weights)).hexdigest())


if __name__ == "__main__":
    main()
