// C = A B^T with FP16 inputs and FP32 output, on wgmma. TMA brings swizzled 128x64 boxes of A and B through a
// three-stage pipeline, and each of two warpgroups computes 64x128.
constexpr int TILE = 128, DEPTH = 64, STAGES = 3, BOX_BYTES = TILE * DEPTH * 2;
using u64 = unsigned long long;
struct alignas(64) TensorMap { u64 opaque[16]; };

__device__ __forceinline__ void load_box(unsigned to, const TensorMap& map, int x, int y, unsigned barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%3}], [%4];"
               :: "r"(to), "l"(&map), "r"(x), "r"(y), "r"(barrier) : "memory");
}

__device__ __forceinline__ void await_phase(unsigned barrier, int parity) {
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
}

// 128-byte swizzle, with 1024 bytes between groups of eight rows.
__device__ __forceinline__ u64 descriptor(unsigned address) {
  return (address >> 4 & 0x3fff) | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
__device__ __forceinline__ void wgmma(float (&d)[64], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
               "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
               "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,"
               "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
               "}, %64, %65, 1, 1, 1, 0, 0;"
               : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48) : "l"(a), "l"(b));
}

extern "C" __global__ void __launch_bounds__(256, 2)
hgemm_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* __restrict__ c,
            int n, int k) {
  extern __shared__ char pool[];
  __shared__ u64 full[STAGES];
  const unsigned tiles = (__cvta_generic_to_shared(pool) + 1023) & ~1023u;
  const unsigned barriers = __cvta_generic_to_shared(full);
  const int t = threadIdx.x, steps = k / DEPTH;
  auto request = [&](int step) {
    const unsigned to = tiles + step % STAGES * 2 * BOX_BYTES, barrier = barriers + step % STAGES * 8;
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "n"(2 * BOX_BYTES) : "memory");
    load_box(to, a, step * DEPTH, blockIdx.y * TILE, barrier);
    load_box(to + BOX_BYTES, b, step * DEPTH, blockIdx.x * TILE, barrier);
  };
  if (t == 0) {
    for (int s = 0; s < STAGES; s++) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barriers + s * 8));
    asm volatile("fence.proxy.async;" ::: "memory");
    for (int s = 0; s < STAGES && s < steps; s++) request(s);
  }
  __syncthreads();

  float d[64] = {};
  asm volatile("" : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48) :: "memory");
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    const unsigned tile = tiles + step % STAGES * 2 * BOX_BYTES;
    await_phase(barriers + step % STAGES * 8, step / STAGES % 2);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int s = 0; s < DEPTH / 16; s++)
      wgmma(d, descriptor(tile + t / 128 * (BOX_BYTES / 2) + s * 32), descriptor(tile + BOX_BYTES + s * 32));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    __syncthreads();  // both warpgroups have finished with the stage before this one
    if (t == 0 && step > 0 && step - 1 + STAGES < steps) request(step - 1 + STAGES);
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48) :: "memory");

  c += (size_t)(blockIdx.y * TILE + t / 32 * 16 + t % 32 / 4) * n + blockIdx.x * TILE + t % 4 * 2;
#pragma unroll
  for (int i = 0; i < 64; i += 2) *(float2*)&c[(size_t)(i / 2 % 2) * 8 * n + i / 4 * 8] = make_float2(d[i], d[i + 1]);
}
