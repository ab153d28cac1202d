// torch.ops.NAME.multiply(a, b), where NAME is that of the extension.
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

void launch_sgemm(const float* a, const float* b, float* c, int m, int n, int k, cudaStream_t stream);

static at::Tensor multiply(const at::Tensor& a, const at::Tensor& b) {
  TORCH_CHECK(a.is_cuda() && a.device() == b.device() && a.is_contiguous() && b.is_contiguous());
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0));
  const int64_t m = a.size(0), n = b.size(1), k = a.size(1);
  TORCH_CHECK(m * n * k > 0 && m % 128 == 0 && n % 128 == 0 && k % 8 == 0, "the sizes must be whole tiles");
  const c10::cuda::CUDAGuard device(a.device());
  at::Tensor c = a.new_empty({m, n});
  launch_sgemm(a.data_ptr<float>(), b.data_ptr<float>(), c.data_ptr<float>(), m, n, k,
               c10::cuda::getCurrentCUDAStream());
  return c;
}

#define LIBRARY(name, library) TORCH_LIBRARY(name, library)  // expands the name first
LIBRARY(TORCH_EXTENSION_NAME, library) { library.def("multiply", multiply); }
