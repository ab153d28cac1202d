// Few warps, each with many loads to make. Allowed more registers, ptxas keeps more of them in flight.
#include "../program.h"

__global__ void column_sums(float* out, const float* in, int rows) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
#pragma unroll 64
  for (int row = 0; row < rows; row++) sum += in[row * 8192 + column];
  out[column] = sum;
}

int main(int argc, char** argv) {
  int rows = argument(argc, argv, 2048);
  float *out = random_array<float>(8192), *in = random_array<float>(rows * 8192);
  return run(out, 8192, [&] { column_sums<<<128, 64>>>(out, in, rows); });
}
