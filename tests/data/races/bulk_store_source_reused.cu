// Like:   https://github.com/NVIDIA/TransformerEngine/pull/3417
// Build:  nvcc -cubin -lineinfo -arch=sm_90a -DBUG=0 bulk_store_source_reused.cu -o good.cubin; the same with -DBUG=1 -o
//         bad.cubin (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin
// Right:  Flag bad only: threads 1-127 overwrite the tile while thread 0's bulk store may still read it.
#include <cstdint>
extern "C" __global__ void __launch_bounds__(128) stream_out(const float* in, float* out, int n) {
  __shared__ __align__(128) float tile[128];
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    tile[threadIdx.x] = 2 * in[i * 128 + threadIdx.x];
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0)
      asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0],[%1],512; cp.async.bulk.commit_group;" ::"l"(out + i * 128), "r"((uint32_t)__cvta_generic_to_shared(tile)) : "memory");
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");  // only thread 0 has a group to wait for
#if !BUG
    __syncthreads();
#endif
  }
}
