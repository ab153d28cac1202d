// One sum, unrolled in several ways. With COUNT its length is known to the compiler.
#ifndef UNROLL
#define UNROLL 1
#endif
#ifndef COUNT
#define COUNT n
#endif
constexpr int unroll = UNROLL;

extern "C" __global__ void horner(const float* in, float* out, int n) {
  float x[8];
#pragma unroll
  for (int j = 0; j < 8; j++) x[j] = in[j * 256 + threadIdx.x];
#pragma unroll unroll
  for (int i = 0; i < COUNT; i++) {
#pragma unroll
    for (int j = 0; j < 32; j++) x[j % 8] = x[j % 8] * 0.99f + 0.5f;
  }
#pragma unroll
  for (int j = 0; j < 8; j++) out[(blockIdx.x * 8 + j) * 256 + threadIdx.x] = x[j];
}
