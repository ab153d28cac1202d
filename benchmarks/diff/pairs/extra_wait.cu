// Pairs whose slow build waits more.

// A reduction within each warp. The slow build stops the whole block after each step.
extern "C" __global__ void needless_barriers(const float* in, float* out, int n) {
  __shared__ float cells[1024 + 32];
  const int t = threadIdx.x;
  float x = in[t];
#pragma unroll 1
  for (int k = 0; k < n; k++) {
#pragma unroll
    for (int step = 1; step <= 4; step *= 2) {
      cells[t] = x;
      if (SLOW) __syncthreads(); else __syncwarp();
      x = 0.5f * (x + cells[t ^ step]);
      if (SLOW) __syncthreads(); else __syncwarp();
    }
  }
  out[blockIdx.x * blockDim.x + t] = x;
}
