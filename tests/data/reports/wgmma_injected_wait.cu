// With BUG the source lacks a wait, so ptxas injects a stricter one.
typedef unsigned long long u64;
#define D8(i) "+f"(d[i]), "+f"(d[i+1]), "+f"(d[i+2]), "+f"(d[i+3]), "+f"(d[i+4]), "+f"(d[i+5]), "+f"(d[i+6]), "+f"(d[i+7])
#define OP(s) asm volatile("wgmma." s ";" ::: "memory")
#define PIN(d) _Pragma("unroll") for (int z = 0; z < sizeof d / 4; z++) asm volatile("" : "+f"(d[z]) :: "memory")
__device__ __forceinline__ void mma(float (&d)[32], u64 a, u64 b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1, 1, 1, 0, 0;"
    : D8(0), D8(8), D8(16), D8(24) : "l"(a), "l"(b));
}
extern "C" __global__ void __launch_bounds__(128) overlap(u64 a, u64 b, float* out, int n) {
  float s[32] = {}, o[32] = {}, sum = 0;
  PIN(s); PIN(o);
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    OP("fence.sync.aligned");
    mma(s, a, b); mma(s, a + 2, b + 2); OP("commit_group.sync.aligned");
    mma(o, a + 4, b + 4); mma(o, a + 6, b + 6); OP("commit_group.sync.aligned");
#if !BUG
    OP("wait_group.sync.aligned 1");  // without this ptxas injects a wait of its own (C7517)
#endif
    PIN(s);
#pragma unroll
    for (int j = 0; j < 32; j++) sum += exp2f(s[j]);
    OP("wait_group.sync.aligned 0");
    PIN(o);
  }
  for (int j = 0; j < 32; j++) out[j * 128 + threadIdx.x] = o[j] / sum;
}
