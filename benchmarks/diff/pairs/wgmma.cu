// Pairs of wgmma loops. A block is one warpgroup.
#define FENCE() asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WAIT(n) asm volatile("wgmma.wait_group.sync.aligned " #n ";" ::: "memory")
#define PIN(d) _Pragma("unroll") for (float& x : d) asm volatile("" : "+f"(x)::"memory")
#define D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])

__device__ __forceinline__ unsigned long long describe(const void* p) {
  return (__cvta_generic_to_shared(p) >> 4 & 0x3fff) | 8ull << 16 | 16ull << 32;
}

__device__ __forceinline__ void multiply(float (&d)[16], const uint4* a, const uint4* b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 "
               "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15}, %16, %17, 1, 1, 1, 0, 0;"
               : D4(0), D4(4), D4(8), D4(12) : "l"(describe(a)), "l"(describe(b)));
}

__device__ __forceinline__ void fill(uint4* tile, const uint4* in) {
  for (int i = threadIdx.x; i < 1024; i += 128) tile[i] = in[i];
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
}

__device__ __forceinline__ void store(float* out, float (&d)[16]) {
  WAIT(0);
  PIN(d);
#pragma unroll
  for (int j = 0; j < 16; j++) out[(blockIdx.x * 16 + j) * 128 + threadIdx.x] = d[j];
}

// The slow build looks at an accumulator while its group is in flight, so ptxas waits after each wgmma.
extern "C" __global__ void watched_accumulator(const uint4* in, float* out, int n) {
  __shared__ __align__(128) uint4 tile[1024];
  fill(tile, in);
  float d[16] = {}, top = 0;
  PIN(d);
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    FENCE();
#pragma unroll
    for (int k = 0; k < 6; k++) multiply(d, tile + 128 * k, tile + 64 * k);
    COMMIT();
    WAIT(1);
    if (SLOW) top = fmaxf(top, d[0]);
  }
  store(out, d);
  if (top == 1) out[0] = 0;
}

// The slow build's source waits for each group at once, where the fast one leaves it in flight.
extern "C" __global__ void drained_pipeline(const uint4* in, float* out, int n) {
  __shared__ __align__(128) uint4 tile[1024];
  fill(tile, in);
  float d[16] = {};
  PIN(d);
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    FENCE();
#pragma unroll
    for (int k = 0; k < 3; k++) multiply(d, tile + 128 * k, tile + 64 * k);
    COMMIT();
#if SLOW
    WAIT(0);
#else
    WAIT(1);
#endif
  }
  store(out, d);
}
