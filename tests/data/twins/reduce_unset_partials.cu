// A block reduction masks the slots of absent warps by multiplying with 0. They were never written, so a NaN
// or an infinity left in shared memory reaches the output.
__device__ __forceinline__ float warp_sum(float v) {
  for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
  return v;
}

extern "C" __global__ void __launch_bounds__(1024)
layer_norm(const float* __restrict__ x, const float* __restrict__ gain, float* __restrict__ y, int n) {
  __shared__ float partial[32];
  const int t = threadIdx.x, lane = t % 32, warps = blockDim.x / 32;
  auto block_sum = [&](float v) {
    v = warp_sum(v);
    __syncthreads();  // the previous reduction may still be read
    if (lane == 0) partial[t / 32] = v;
    __syncthreads();
    v = partial[lane];  // here
#if BUG
    return warp_sum(v * float(lane < warps));
#else
    return warp_sum(lane < warps ? v : 0.0f);
#endif
  };
  x += blockIdx.x * n;
  y += blockIdx.x * n;
  float sum = 0, squares = 0;
  for (int i = t; i < n; i += blockDim.x) sum += x[i];
  const float mean = block_sum(sum) / n;
  for (int i = t; i < n; i += blockDim.x) squares += (x[i] - mean) * (x[i] - mean);
  const float scale = rsqrtf(block_sum(squares) / n + 1e-5f);
  for (int i = t; i < n; i += blockDim.x) y[i] = (x[i] - mean) * scale * gain[i];  // here
}
