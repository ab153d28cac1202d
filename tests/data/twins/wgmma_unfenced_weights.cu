// Weights are dequantised into shared memory with ordinary stores, and wgmma reads them after a barrier and
// wgmma.fence, but with no proxy fence.
#include <cuda_fp16.h>
using u64 = unsigned long long;
struct alignas(64) TensorMap { u64 opaque[16]; };
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void mbar_init(u64* bar, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(smem(bar)), "r"(count) : "memory");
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
// 128-byte swizzle, with 1024 bytes between groups of eight rows.
__device__ __forceinline__ u64 descriptor(const void* p) { return (smem(p) >> 4 & 0x3fff) | 1ull << 16 | 64ull << 32 | 1ull << 62; }
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
__device__ __forceinline__ void wgmma_64x64(float (&d)[32], const void* a, const void* b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
               "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;"
               : SUMS : "l"(descriptor(a)), "l"(descriptor(b)) : "memory");
}

extern "C" __global__ void __launch_bounds__(128)
w8a16_gemm(const __grid_constant__ TensorMap a, const signed char* __restrict__ weights, const float* __restrict__ scales,
           float* __restrict__ c, int n, int k) {
  __shared__ __align__(1024) uint4 as[64][8], bs[64][8];
  __shared__ u64 full;
  const int t = threadIdx.x;
  if (t == 0) {
    mbar_init(&full, 1);
    fence_proxy();
  }
  __syncthreads();
  float d[32] = {};
  asm volatile("" : SUMS :: "memory");
#pragma unroll 1
  for (int step = 0; step < k / 64; step++) {
    if (t == 0) {
      mbar_expect(&full, sizeof as);
      tma_load(as, a, step * 64, blockIdx.y * 64, &full);
    }
    for (int r = t / 8; r < 64; r += 16) {
      const int row = blockIdx.x * 64 + r;
      const u64 packed = *(const u64*)&weights[row * k + step * 64 + t % 8 * 8];
      auto pair = [&](int i) -> unsigned {
        auto one = [&](int j) { return __half_as_ushort(__float2half((signed char)(packed >> 8 * j) * scales[row])); };
        return one(i) | (unsigned)one(i + 1) << 16;
      };
      bs[r][(t ^ r) % 8] = make_uint4(pair(0), pair(2), pair(4), pair(6));  // here
    }
#if !BUG
    fence_proxy();
#endif
    mbar_wait(&full, step & 1);
    __syncthreads();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < 8; i += 2) wgmma_64x64(d, &as[0][i], &bs[0][i]);  // here
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory");
    __syncthreads();
  }
  c += (blockIdx.y * 64 + t / 32 * 16 + t % 32 / 4) * n + blockIdx.x * 64 + t % 4 * 2;
#pragma unroll
  for (int i = 0; i < 32; i += 2) *(float2*)&c[i / 2 % 2 * 8 * n + i / 4 * 8] = make_float2(d[i], d[i + 1]);
}
