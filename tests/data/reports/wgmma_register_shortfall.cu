// With BUG the accumulators outnumber the registers, so ptxas serialises the wgmmas.
typedef unsigned long long u64;
#define D8(i) "+f"(d[i]), "+f"(d[i+1]), "+f"(d[i+2]), "+f"(d[i+3]), "+f"(d[i+4]), "+f"(d[i+5]), "+f"(d[i+6]), "+f"(d[i+7])
#define OP(s) asm volatile("wgmma." s ";" ::: "memory")
#define PIN(d) _Pragma("unroll") for (int z = 0; z < sizeof d / 4; z++) asm volatile("" : "+f"(d[z]) :: "memory")
__device__ __forceinline__ void mma(float (&d)[128], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, 1, 1, 1, 0, 0;"
    : D8(0), D8(8), D8(16), D8(24), D8(32), D8(40), D8(48), D8(56), D8(64), D8(72), D8(80), D8(88), D8(96), D8(104), D8(112), D8(120) : "l"(a), "l"(b));
}
extern "C" __global__ void __launch_bounds__(128) wide(u64 a, u64 b, float* out, int n) {
  float top[128] = {}, low[128] = {};  // BUG: a 128x256 tile in one warpgroup is 256 accumulators
  PIN(top);
#if BUG
  PIN(low);
#endif
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    OP("fence.sync.aligned");
#pragma unroll
    for (int k = 0; k < 4; k++) {
      mma(top, a + 2 * k, b + 2 * k);
#if BUG
      mma(low, a + 512 + 2 * k, b + 2 * k);
#endif
    }
    OP("commit_group.sync.aligned");
    OP("wait_group.sync.aligned 0");
  }
  PIN(top);
#pragma unroll
  for (int j = 0; j < 128; j++) out[j * 128 + threadIdx.x] = top[j] + low[j];
}
