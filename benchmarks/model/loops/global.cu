// These wait for global memory, so they are reported apart. The input has 2^26 floats, far more than L2 holds.
#include "loop.cuh"

constexpr u32 MASK = (1 << 26) - 1;
#define THREAD (blockIdx.x * blockDim.x + T)
#define THREADS (gridDim.x * blockDim.x)

KERNEL(stream_sum, 256) {
  float sum = 0;
  LOOP sum += in[(THREAD + trip * THREADS) & MASK];
  DONE(sum);
}

KERNEL(stream_vectors, 256) {
  float sum = 0;
  LOOP EACH(k, 4) {
    const float4 v = *(const float4*)&in[4 * (THREAD + (4 * trip + k) * THREADS) & MASK];
    sum += v.x * v.y + v.z * v.w;
  }
  DONE(sum);
}

KERNEL(stream_polynomial, 256) {
  float sum = 0;
  LOOP {
    const float x = in[(THREAD + trip * THREADS) & MASK];
    EACH(k, 24) sum = sum * x + 0.5f;
  }
  DONE(sum);
}

KERNEL(global_chase, 64) {
  u32 at = blockIdx.x * 4099 + T / 32;
  LOOP at = (input<u32>(in, at * 32 & MASK) + at + trip) >> 1;
  DONE(at);
}
