// With -DBUG=1, the code for GPUs before Hopper loses its 128-bit accesses.
#if BUG && __CUDA_ARCH__ < 900
#define W 1
#else
#define W 4
#endif
extern "C" __global__ void triple(const float* __restrict__ a, float* __restrict__ b, int n) {
  struct __align__(4 * W) V { float x[W]; };
  for (int i = threadIdx.x; i < n / W; i += 256) {
    V v = ((const V*)a)[i];
    for (float& x : v.x) x *= 3;
    ((V*)b)[i] = v;
  }
}
