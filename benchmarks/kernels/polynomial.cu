// A polynomial at many points by Horner's rule, highest coefficient first, eight points per thread.
constexpr int BLOCK = 256, POINTS = 8, MAX_TERMS = 2048;

extern "C" __global__ void __launch_bounds__(BLOCK)
polynomial(const float* __restrict__ xs, const float* __restrict__ coefficients, float* __restrict__ ys,
           int terms) {
  __shared__ __align__(16) float c[MAX_TERMS];
  for (int i = threadIdx.x; i < terms; i += BLOCK) c[i] = coefficients[i];
  __syncthreads();
  const int first = blockIdx.x * BLOCK * POINTS + threadIdx.x;
  float x[POINTS], y[POINTS] = {};
#pragma unroll
  for (int p = 0; p < POINTS; p++) x[p] = xs[first + p * BLOCK];
#pragma unroll 32
  for (int i = 0; i < terms; i++)
#pragma unroll
    for (int p = 0; p < POINTS; p++) y[p] = fmaf(y[p], x[p], c[i]);
#pragma unroll
  for (int p = 0; p < POINTS; p++) ys[first + p * BLOCK] = y[p];
}
