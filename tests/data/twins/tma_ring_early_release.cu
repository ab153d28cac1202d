// The consumers hand a stage back after their first pass over it, so TMA refills it during the second.
using u64 = unsigned long long;
struct alignas(64) TensorMap { u64 opaque[16]; };
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void mbar_init(u64* bar, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(smem(bar)), "r"(count) : "memory");
}
__device__ __forceinline__ void mbar_arrive(u64* bar) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(smem(bar)) : "memory");
}
__device__ __forceinline__ void mbar_expect(u64* bar, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(smem(bar)), "r"(bytes) : "memory");
}
__device__ __forceinline__ void mbar_wait(u64* bar, int parity) {
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(smem(bar)), "r"(parity) : "memory");
}
__device__ __forceinline__ void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, int x, int y, u64* bar) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%3}], [%4];"
               ::"r"(smem(to)), "l"(&map), "r"(x), "r"(y), "r"(smem(bar)) : "memory");
}

extern "C" __global__ void __launch_bounds__(160)
log_sum_exp(const __grid_constant__ TensorMap x, float* __restrict__ out, int columns) {
  __shared__ __align__(1024) float4 tiles[2][128][8];
  __shared__ u64 full[2], empty[2];
  const int t = threadIdx.x, steps = columns / 32;
  if (t == 0) {
    for (int s = 0; s < 2; s++) mbar_init(&full[s], 1), mbar_init(&empty[s], 4);
    fence_proxy();
  }
  __syncthreads();
  if (t == 128) {
    for (int step = 0; step < steps; step++) {
      mbar_wait(&empty[step & 1], ~step >> 1 & 1);
      mbar_expect(&full[step & 1], sizeof tiles[0]);
      tma_load(tiles[step & 1], x, step * 32, blockIdx.x * 128, &full[step & 1]);  // here
    }
  } else if (t < 128) {
    float peak = -1e30f, sum = 0;
    for (int step = 0; step < steps; step++) {
      auto release = [&] {
        fence_proxy();
        __syncwarp();
        if (t % 32 == 0) mbar_arrive(&empty[step & 1]);
      };
      mbar_wait(&full[step & 1], step >> 1 & 1);
      const float before = peak;
      for (int j = 0; j < 8; j++) {
        const float4 v = tiles[step & 1][t][j ^ t % 8];
        peak = fmaxf(peak, fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
      }
#if BUG
      release();
#endif
      sum *= __expf(before - peak);
      for (int j = 0; j < 8; j++) {
        const float4 v = tiles[step & 1][t][j ^ t % 8];  // here
        sum += __expf(v.x - peak) + __expf(v.y - peak) + __expf(v.z - peak) + __expf(v.w - peak);
      }
#if !BUG
      release();
#endif
    }
    out[blockIdx.x * 128 + t] = peak + __logf(sum);
  }
}
