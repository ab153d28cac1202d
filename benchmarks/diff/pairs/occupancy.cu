// Pairs whose slow build fits fewer warps on an SM.

// A sum with one load in flight. The slow build sizes its scratch space for a far larger block.
extern "C" __global__ void __launch_bounds__(128) oversized_scratch(const float* in, float* out, int n) {
  __shared__ float scratch[SLOW ? 11000 : 128];
  float sum = 0;
#pragma unroll 1
  for (int i = blockIdx.x * 128 + threadIdx.x; i < n; i += gridDim.x * 128) sum += in[i];
  scratch[threadIdx.x] = sum;
  __syncthreads();
  out[blockIdx.x * 128 + threadIdx.x] = scratch[127 - threadIdx.x];
}
