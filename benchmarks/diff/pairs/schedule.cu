// Pairs whose slow build has the same instructions in a worse order.

// Without __restrict__ each load must wait for the store before it. There is room for few warps.
#if SLOW
#define RESTRICT
#else
#define RESTRICT __restrict__
#endif
extern "C" __global__ void __launch_bounds__(128) aliased_pointers(const float* RESTRICT in, float* RESTRICT out, int n) {
  __shared__ volatile float reserved[11000];
  reserved[threadIdx.x] = 0;
#pragma unroll 1
  for (int i = blockIdx.x * 1024 + threadIdx.x; i < n; i += gridDim.x * 1024) {
#pragma unroll
    for (int j = 0; j < 8; j++) out[i + 128 * j] = 2 * in[i + 128 * j] + 1;
  }
}
