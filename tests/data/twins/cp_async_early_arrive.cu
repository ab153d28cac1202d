// The producer ties its mbarrier arrival to the copies of the keys, and only then copies the values, which
// the barrier therefore does not cover.
using u64 = unsigned long long;
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void mbar_init(u64* bar, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(smem(bar)), "r"(count) : "memory");
}
__device__ __forceinline__ void mbar_arrive(u64* bar) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(smem(bar)) : "memory");
}
__device__ __forceinline__ void mbar_wait(u64* bar, int parity) {
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(smem(bar)), "r"(parity) : "memory");
}
__device__ __forceinline__ void cp_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(smem(to)), "l"(from) : "memory");
}
__device__ __forceinline__ void cp_arrive(u64* bar) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(smem(bar)) : "memory");
}
__device__ __forceinline__ float warp_sum(float v) {
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v;
}

extern "C" __global__ void __launch_bounds__(160)
paged_pool(const float* __restrict__ keys, const float* __restrict__ values, const int* __restrict__ table,
           float* __restrict__ out, int pages) {
  __shared__ __align__(16) float ks[2][8][128], vs[2][8][128];
  __shared__ u64 full[2], empty[2];
  const int t = threadIdx.x, lane = t % 32;
  if (t < 2) {
    mbar_init(&full[t], 32);
    mbar_init(&empty[t], 128);
  }
  __syncthreads();
  if (t >= 128) {
    for (int i = 0; i < pages; i++) {
      const int stage = i & 1, at = table[blockIdx.x * pages + i] * 1024 + lane * 4;
      mbar_wait(&empty[stage], ~i >> 1 & 1);
      for (int r = 0; r < 8; r++) cp_async(&ks[stage][r][lane * 4], &keys[at + r * 128]);
#if BUG
      cp_arrive(&full[stage]);
#endif
      for (int r = 0; r < 8; r++) cp_async(&vs[stage][r][lane * 4], &values[at + r * 128]);  // here
#if !BUG
      cp_arrive(&full[stage]);
#endif
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
    return;
  }
  float sum = 0, weights = 0;
  for (int i = 0; i < pages; i++) {
    const int stage = i & 1;
    mbar_wait(&full[stage], i >> 1 & 1);
#pragma unroll
    for (int r = 0; r < 8; r++) {
      const float weight = __expf(warp_sum(ks[stage][r][t]) * 0.125f);
      weights += weight;
      sum += weight * vs[stage][r][t];  // here
    }
    mbar_arrive(&empty[stage]);
  }
  out[blockIdx.x * 128 + t] = sum / weights;
}
