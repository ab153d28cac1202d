extern "C" __global__ void rotate_by(float* out, const float* in, int by) {
  extern __shared__ float cells[];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  cells[threadIdx.x] = in[i];
  __syncthreads();
  out[i] = cells[(threadIdx.x + by) % blockDim.x];
}

extern "C" __global__ void ratio(float* out, const float* in) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] / (in[i] + 3.0f);
}
