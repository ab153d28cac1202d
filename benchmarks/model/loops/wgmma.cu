#include "loop.cuh"

// Operands 0 and 1 are descriptors, 2 to 5 are A in registers, and the accumulators follow.
#define LIST16 "%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21"
#define LIST32 LIST16 ",%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37"
#define LIST64 LIST32 ",%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53" \
  ",%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69"
#define LIST128 LIST64 ",%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85" \
  ",%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101" \
  ",%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117" \
  ",%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130,%131,%132,%133"
#define D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define D16(i) D4(i), D4(i + 4), D4(i + 8), D4(i + 12)
#define D32(i) D16(i), D16(i + 16)
#define D64(i) D32(i), D32(i + 32)
#define D128(i) D64(i), D64(i + 64)
#define WGMMA(name, count, form, operands)                                                        \
  struct name {                                                                                   \
    float d[count] = {};                                                                          \
    u32 r[4] = {};                                                                                \
    INLINE void add(u64 a, u64 b) {                                                               \
      asm volatile("wgmma.mma_async.sync.aligned." form " {" LIST##count "}, " operands ";"       \
                   : "+l"(a), "+l"(b), "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]), D##count(0)); \
    }                                                                                             \
    INLINE void settle() { asm volatile("" : D##count(0)::"memory"); }                            \
  };
WGMMA(N32, 16, "m64n32k16.f32.f16.f16", "%0, %1, 1, 1, 1, 0, 0")
WGMMA(N64, 32, "m64n64k16.f32.f16.f16", "%0, %1, 1, 1, 1, 0, 0")
WGMMA(N128, 64, "m64n128k16.f32.f16.f16", "%0, %1, 1, 1, 1, 0, 0")
WGMMA(N256, 128, "m64n256k16.f32.bf16.bf16", "%0, %1, 1, 1, 1, 0, 0")
WGMMA(Registers64, 32, "m64n64k16.f32.f16.f16", "{%2,%3,%4,%5}, %1, 1, 1, 1, 0")
WGMMA(Registers128, 64, "m64n128k16.f32.f16.f16", "{%2,%3,%4,%5}, %1, 1, 1, 1, 0")
WGMMA(Fp8, 64, "m64n128k32.f32.e4m3.e4m3", "%0, %1, 1, 1, 1")
WGMMA(Tf32, 32, "m64n64k8.f32.tf32.tf32", "%0, %1, 1, 1, 1")

// A tile of small numbers with the 128-byte swizzle, which serves as both matrices.
INLINE u64 tile_of(const float* in) {
  __shared__ __align__(1024) u32 tile[8192];
  for (int i = T; i < 8192; i += blockDim.x) tile[i] = input<u32>(in, i) & 0xb3b3b3b3;
  asm volatile("fence.proxy.async;" ::: "memory");
  return address(tile) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}
template <int PENDING> INLINE void await() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }
template <int STEPS, int PENDING, class Sum> INLINE void multiply(Sum& sum, u64 tile) {
  sum.settle();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  EACH(k, STEPS) sum.add(tile + k % 4 * 2, tile + k % 4 * 2);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  await<PENDING>();
  if (!PENDING) sum.settle();
}
template <class Sum, int STEPS, int PENDING, bool BARRIER = false>
INLINE void product(const float* in, float* out, u32* clocks, int trips) {
  Sum sum;
  const u64 tile = tile_of(in);
  fill(sum.r, in);
  LOOP {
    multiply<STEPS, PENDING>(sum, tile);
    if (BARRIER) __syncthreads();
  }
  await<0>(), sum.settle();
  DONE(sum.d);
}
KERNEL(wgmma_128, 256) { product<N128, 4, 1>(in, out, clocks, trips); }
KERNEL(wgmma_64_waiting, 128) { product<N64, 2, 0>(in, out, clocks, trips); }
KERNEL(wgmma_256, 256) { product<N256, 4, 0, true>(in, out, clocks, trips); }
KERNEL(wgmma_32, 128) { product<N32, 8, 0>(in, out, clocks, trips); }

KERNEL(wgmma_rescaled, 256) {
  Fp8 sum;
  float result[64] = {}, scale = in[T];
  const u64 tile = tile_of(in);
  LOOP {
    multiply<4, 0>(sum, tile);
    EACH(i, 64) result[i] += scale * sum.d[i];
  }
  DONE(result);
}

KERNEL(wgmma_tf32, 128) { product<Tf32, 4, 0, true>(in, out, clocks, trips); }
KERNEL(wgmma_registers, 128) { product<Registers128, 4, 0>(in, out, clocks, trips); }

KERNEL(wgmma_attention, 256) {
  N64 scores;
  Registers64 result;
  float most = 0, sum = 0;
  const u64 tile = tile_of(in);
  LOOP {
    multiply<4, 0>(scores, tile);
    EACH(i, 32) most = fmaxf(most, scores.d[i]);
    EACH(i, 32) scores.d[i] = __expf(scores.d[i] - most), sum += scores.d[i];
    EACH(i, 4) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result.r[i]) : "f"(scores.d[2 * i]), "f"(scores.d[2 * i + 1]));
    multiply<4, 0>(result, tile);
  }
  DONE(result.d, sum);
}

KERNEL(wgmma_activation, 128) {
  N128 sum;
  const u64 tile = tile_of(in);
  LOOP {
    multiply<2, 0>(sum, tile);
    EACH(i, 64) sum.d[i] = fmaxf(0.5f * sum.d[i] - 1, 0);
  }
  DONE(sum.d);
}
