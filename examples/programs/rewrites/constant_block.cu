// Two loops whose trips depend on blockDim. With that a constant, ptxas unrolls both.
#include "../program.h"

__global__ void row_sums(float* out, const float* in) {
  __shared__ float partial[1024];
  float sum = 0;
  for (int column = threadIdx.x; column < 512; column += blockDim.x) sum += in[blockIdx.x * 512 + column];
  partial[threadIdx.x] = sum;
  for (int half = blockDim.x / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  if (!threadIdx.x) out[blockIdx.x] = partial[0];
}

int main(int argc, char** argv) {
  int rows = 1 << 14, threads = argument(argc, argv, 128);
  float *out = random_array<float>(rows), *in = random_array<float>(rows * 512);
  return run(out, rows, [&] { row_sums<<<rows, threads>>>(out, in); });
}
