// Pairs whose slow build spills registers. As in every file here, that build takes -DSLOW=1.

// A filter with a sliding window of 40 samples. The slow build asks for eight resident blocks.
extern "C" __global__ void __launch_bounds__(256, SLOW ? 8 : 2) sliding_window(const float* in, float* out, int n) {
  const int t = blockIdx.x * 256 + threadIdx.x;
  float window[40], sum = 0;
#pragma unroll
  for (int j = 0; j < 40; j++) window[j] = in[j * 256 + threadIdx.x];
#pragma unroll 1
  for (int k = 0; k < n; k++) {
#pragma unroll
    for (int j = 0; j < 40; j++) {
      window[j] = 0.5f * window[j] + 0.25f * window[(j + 7) % 40];
      sum += window[j];
    }
  }
  out[t] = sum;
}

// A permutation of 50 words, with a cap on registers in the slow build.
extern "C" __global__ void __maxnreg__(SLOW ? 40 : 64) permute_state(const unsigned* in, unsigned* out, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned s[50], digest = 0;
#pragma unroll
  for (int j = 0; j < 50; j++) s[j] = in[j] + t;
  for (int round = 0; round < n; round++) {
#pragma unroll
    for (int j = 0; j < 50; j++) s[j] = __funnelshift_l(s[j], s[j], j % 31 + 1) ^ (s[(j + 11) % 50] & ~s[(j + 23) % 50]);
  }
#pragma unroll
  for (int j = 0; j < 50; j++) digest += s[j];
  out[t] = digest;
}
