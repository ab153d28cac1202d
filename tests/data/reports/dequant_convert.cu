// With BUG, bytes become halves through I2F, and not through a byte permute.
#include <cuda_fp16.h>
extern "C" __global__ void __launch_bounds__(256) gemv8(const uint2* w, const uint4* x, half2* y, int n) {
  half2 s[4] = {};
  const half2 zero = __float2half2_rn(BUG ? 128.f : 1152.f);
#pragma unroll 4
  for (int i = threadIdx.x & 31; i < n; i += 32) {
    uint2 q = w[(size_t)(blockIdx.x * 8 + threadIdx.x / 32) * n + i];
    uint4 xv = x[i];
#pragma unroll
    for (int j = 0; j < 4; j++) {
      unsigned word = j < 2 ? q.x : q.y;
#if BUG
      half2 v = __halves2half2(__ushort2half_rn(word >> (j & 1) * 16 & 255), __ushort2half_rn(word >> ((j & 1) * 16 + 8) & 255));
#else
      unsigned bits = __byte_perm(word, 0x64646464, j & 1 ? 0x4342 : 0x4140);
      half2 v = *(half2*)&bits;
#endif
      s[j] = __hfma2(__hsub2(v, zero), ((half2*)&xv)[j], s[j]);
    }
  }
  y[blockIdx.x * 256 + threadIdx.x] = s[0] + s[1] + s[2] + s[3];
}
