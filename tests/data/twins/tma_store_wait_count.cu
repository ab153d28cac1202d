// An epilogue with two buffers lets two TMA stores stay pending, not one, and so refills a buffer that a
// store still reads.
#include <cuda_fp16.h>
using u64 = unsigned long long;
struct alignas(64) TensorMap { u64 opaque[16]; };
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ __forceinline__ void tma_store(const TensorMap& map, int x, int y, const void* from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1,%2}], [%3];"
               ::"l"(&map), "r"(x), "r"(y), "r"(smem(from)) : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

constexpr int BUFFERS = 2, PENDING = BUG ? BUFFERS : BUFFERS - 1;

extern "C" __global__ void __launch_bounds__(128)
swiglu(const float2* __restrict__ gate, const float2* __restrict__ up, const __grid_constant__ TensorMap out, int columns) {
  __shared__ __align__(1024) __half2 staging[BUFFERS][32][32];
  const int t = threadIdx.x, lane = t % 32, row = blockIdx.x * 32;
  for (int step = 0; step < columns / 64; step++) {
    __half2 results[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const int at = (row + t / 32 * 8 + i) * (columns / 2) + step * 32 + lane;
      const float2 g = gate[at], u = up[at];
      results[i] = __floats2half2_rn(__fdividef(g.x * u.x, 1 + __expf(-g.x)), __fdividef(g.y * u.y, 1 + __expf(-g.y)));
    }
    if (t == 0) asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; i++) staging[step % BUFFERS][t / 32 * 8 + i][lane ^ i * 4] = results[i];  // here
    fence_proxy();
    __syncthreads();
    if (t == 0) tma_store(out, step * 64, row, staging[step % BUFFERS]);  // here
  }
  if (t == 0) asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}
