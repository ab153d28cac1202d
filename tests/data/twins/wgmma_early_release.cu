// The consumer keeps one group of wgmmas in flight, but releases the stage of that group instead of the one
// before, so TMA overwrites operands that are still being read.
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
// 128-byte swizzle, with 1024 bytes between groups of eight rows.
__device__ __forceinline__ u64 descriptor(const void* p) { return (smem(p) >> 4 & 0x3fff) | 1ull << 16 | 64ull << 32 | 1ull << 62; }
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
__device__ __forceinline__ void wgmma_64x64(float (&d)[32], const void* a, const void* b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
               "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;"
               : SUMS : "l"(descriptor(a)), "l"(descriptor(b)) : "memory");
}

constexpr int STAGES = 3, BOX = 64 * 64 * 2;

extern "C" __global__ void __launch_bounds__(160)
hgemm_specialised(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* __restrict__ c, int n, int k) {
  extern __shared__ char pool[];
  __shared__ u64 full[STAGES], empty[STAGES];
  char* tiles = pool + (-smem(pool) & 1023);
  const int t = threadIdx.x, steps = k / 64;
  if (t == 0) {
    for (int s = 0; s < STAGES; s++) mbar_init(&full[s], 1), mbar_init(&empty[s], 4);
    fence_proxy();
  }
  __syncthreads();
  if (__shfl_sync(~0u, t / 128, 0)) {
    for (int step = 0; t == 128 && step < steps; step++) {
      const int stage = step % STAGES;
      mbar_wait(&empty[stage], ~(step / STAGES) & 1);
      mbar_expect(&full[stage], 2 * BOX);
      tma_load(tiles + stage * 2 * BOX, a, step * 64, blockIdx.y * 64, &full[stage]);  // here
      tma_load(tiles + stage * 2 * BOX + BOX, b, step * 64, blockIdx.x * 64, &full[stage]);  // here
    }
    return;
  }
  float d[32] = {};
  asm volatile("" : SUMS :: "memory");
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    const char* tile = tiles + step % STAGES * 2 * BOX;
    mbar_wait(&full[step % STAGES], step / STAGES & 1);
    __syncwarp();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < 4; i++) wgmma_64x64(d, tile + i * 32, tile + BOX + i * 32);  // here
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    __syncwarp();
#if BUG
    if (t % 32 == 0) mbar_arrive(&empty[step % STAGES]);
#else
    if (t % 32 == 0 && step > 0) mbar_arrive(&empty[(step - 1) % STAGES]);
#endif
  }
  __syncwarp();
  asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory");
  c += (blockIdx.y * 64 + t / 32 * 16 + t % 32 / 4) * n + blockIdx.x * 64 + t % 4 * 2;
#pragma unroll
  for (int i = 0; i < 32; i += 2) *(float2*)&c[i / 2 % 2 * 8 * n + i / 4 * 8] = make_float2(d[i], d[i + 1]);
}
