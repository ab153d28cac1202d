// Like:   https://github.com/lablup/mlxcel/pull/923
// Build:  nvcc -cubin -lineinfo -arch=sm_90a -DBUG=0 cp_async_undrained_epilogue.cu -o good.cubin; the same with -DBUG=1 -o
//         bad.cubin (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin
// Right:  Flag bad only: with an even n the last cp.async into buf[0] is in flight when the epilogue stores there.
#include <cstdint>
extern "C" __global__ void __launch_bounds__(128) fold(const float4* in, float4* out, int n) {
  __shared__ float4 buf[2][128];  // the epilogue reuses buf[0]
  int t = threadIdx.x;
  auto fetch = [&](int i) {
    asm volatile("cp.async.cg.shared.global [%0],[%1],16; cp.async.commit_group;" ::"r"((uint32_t)__cvta_generic_to_shared(&buf[i & 1][t])), "l"(in + min(i, n - 1) * 128 + t) : "memory");
  };
  float4 s = {};
  fetch(0);
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    fetch(i + 1);
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    float4 v = buf[i & 1][127 - t];
    s.x += v.x; s.y += v.y; s.z += v.z; s.w += v.w;
    __syncthreads();
  }
#if !BUG
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  __syncthreads();
#endif
  buf[0][t] = s;
  __syncthreads();
  out[t] = buf[0][t ^ 1];
}
