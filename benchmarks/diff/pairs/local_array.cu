// Pairs whose slow build keeps an array in local memory.

// Counts in 16 private bins. The slow build indexes them by the data.
extern "C" __global__ void private_bins(const unsigned* in, unsigned* out, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned bins[16] = {}, x = in[t];
  for (int k = 0; k < n; k++) {
    x = x * 1664525u + 1013904223u;
#if SLOW
    bins[x >> 28] += x;
#else
#pragma unroll
    for (int j = 0; j < 16; j++) bins[j] += x >> 28 == j ? x : 0;
#endif
  }
#pragma unroll
  for (int j = 0; j < 16; j++) out[t] += bins[j] * (j + 1);
}

// Powers of a 6x6 matrix applied to a vector. The slow build does not unroll the loop over rows.
extern "C" __global__ void small_matrix(const float* in, float* out, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  float m[6][6], v[6], next[6];
#pragma unroll
  for (int j = 0; j < 36; j++) m[j / 6][j % 6] = in[j * 256 + threadIdx.x], v[j % 6] = t;
#pragma unroll 1
  for (int k = 0; k < n; k++) {
#if SLOW
#pragma unroll 1
#else
#pragma unroll
#endif
    for (int row = 0; row < 6; row++) {
      float sum = 0;
#pragma unroll
      for (int j = 0; j < 6; j++) sum += m[row][j] * v[j];
      next[row] = sum;
    }
#pragma unroll
    for (int j = 0; j < 6; j++) v[j] = next[j];
  }
  out[t] = v[0] + v[1] + v[2] + v[3] + v[4] + v[5];
}
