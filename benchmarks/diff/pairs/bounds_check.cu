// Pairs whose slow build tests its indices.

// A table lookup that traps on a bad index, as a safe language would.
extern "C" __global__ void checked_table(const float* __restrict__ in, float* out, int n, int size) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
#pragma unroll 1
  for (int k = 0; k < n; k++) {
#pragma unroll
    for (int j = 0; j < 6; j++) {
      const int i = k + 32 * j + threadIdx.x;
      if (SLOW && (i < 0 || i >= size)) __trap();
      sum = fmaf(sum, 0.5f, in[i]);
    }
  }
  out[t] = sum;
}
