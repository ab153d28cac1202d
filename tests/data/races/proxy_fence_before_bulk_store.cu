// Like:   https://github.com/MoonshotAI/FlashKDA/issues/24
// Build:  nvcc -cubin -lineinfo -arch=sm_90a -DBUG=0 proxy_fence_before_bulk_store.cu -o good.cubin; the same with -DBUG=1 -o
//         bad.cubin (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin
// Right:  Flag bad only: an STS reaches the bulk store with no proxy fence between.
#include <cstdint>
extern "C" __global__ void __launch_bounds__(128) square_out(const float* in, float* out) {
  __shared__ __align__(128) float tile[128];
  float v = in[blockIdx.x * 128 + threadIdx.x];
  tile[threadIdx.x] = v * v;
#if !BUG
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
  if (threadIdx.x == 0) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0],[%1],512;" ::"l"(out + blockIdx.x * 128), "r"((uint32_t)__cvta_generic_to_shared(tile)) : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
  }
}
