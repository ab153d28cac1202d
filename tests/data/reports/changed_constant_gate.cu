// With BUG the multiplier is 7 and not 5, at no cost in time.
extern "C" __global__ void affine(int* v, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) v[i] = v[i] * (BUG ? 7 : 5) + 1;
}
