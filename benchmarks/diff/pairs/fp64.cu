// Pairs whose slow build works in double precision by accident.

// The slow build's accumulator is a double, so every product is converted.
extern "C" __global__ void wide_accumulator(const float* in, float* out, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  float x = in[t];
#if SLOW
  double sum = 0;
#else
  float sum = 0;
#endif
  for (int k = 0; k < n; k++, x = 3.7f * x * (1 - x)) sum += x;
  out[t] = sum;
}
