// A persistent kernel's consumers restart their parity at each strip, though the ring has gone round an odd
// number of times. They then read a stage before it is filled, or wait for ever.
#include <cuda_fp16.h>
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

constexpr int STAGES = 3;

extern "C" __global__ void __launch_bounds__(96)
column_norms(const __grid_constant__ TensorMap x, float* __restrict__ out, int rows, int columns) {
  __shared__ __align__(128) __half2 tiles[STAGES][16][64];
  __shared__ u64 full[STAGES], empty[STAGES];
  const int t = threadIdx.x, steps = rows / 16;
  if (t == 0) {
    for (int s = 0; s < STAGES; s++) mbar_init(&full[s], 1), mbar_init(&empty[s], 64);
    fence_proxy();
  }
  __syncthreads();
  int stage = 0, phase = 0;
  for (int column = blockIdx.x * 128; column < columns; column += gridDim.x * 128) {
    if (t == 64) {
      for (int step = 0; step < steps; step++) {
        mbar_wait(&empty[stage], phase ^ 1);
        mbar_expect(&full[stage], sizeof tiles[0]);
        tma_load(tiles[stage], x, column, step * 16, &full[stage]);  // here
        if (++stage == STAGES) stage = 0, phase ^= 1;
      }
    } else if (t < 64) {
      float2 sum = {0, 0};
#if BUG
      phase = 0;
#endif
      for (int step = 0; step < steps; step++) {
        mbar_wait(&full[stage], phase);  // here
#pragma unroll
        for (int r = 0; r < 16; r++) {
          const __half2 pair = tiles[stage][r][t];  // here
          const float2 v = __half22float2(pair);
          sum.x += v.x * v.x, sum.y += v.y * v.y;
        }
        fence_proxy();
        mbar_arrive(&empty[stage]);
        if (++stage == STAGES) stage = 0, phase ^= 1;
      }
      *(float2*)&out[column + 2 * t] = make_float2(sqrtf(sum.x), sqrtf(sum.y));
    }
  }
}
