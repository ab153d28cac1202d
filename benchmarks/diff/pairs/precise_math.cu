// Pairs whose slow build calls the accurate functions.

// A sum of damped sine waves.
extern "C" __global__ void damped_waves(const float* in, float* out, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  float x = in[t], sum = 0;
  for (int k = 0; k < n; k++, x += 0.01f) sum += SLOW ? sinf(x) * expf(-x) : __sinf(x) * __expf(-x);
  out[t] = sum;
}

// A gamma curve, applied twelve times with no loop.
extern "C" __global__ void gamma_curve(const float* in, float* out, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  float x = fabsf(in[t]), gamma = 1 + n * 1e-4f;
#pragma unroll
  for (int k = 0; k < 12; k++) x = SLOW ? powf(x, gamma) : __powf(x, gamma);
  out[t] = x;
}
