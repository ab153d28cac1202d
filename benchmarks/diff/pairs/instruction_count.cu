// Pairs whose slow build simply does more.

// The slow build takes a remainder by an argument, where the fast one masks.
extern "C" __global__ void ring_index(const float* in, float* out, int n, int size) {
  __shared__ float ring[256];
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  ring[threadIdx.x] = in[t];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < n; k++) sum += ring[SLOW ? (t + k) % size : (t + k) & (size - 1)];
  out[t] = sum;
}
