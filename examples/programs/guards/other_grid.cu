// Tuned with no argument, gridDim is the constant 512. With 300, the original code has to run.
#include "../program.h"

__global__ void count_up(int* values, int count) {
  for (int index = blockIdx.x * 256 + threadIdx.x; index < count; index += gridDim.x * 256) values[index]++;
}

int main(int argc, char** argv) {
  int blocks = argument(argc, argv, 512), *values = random_array<int>(1 << 20, 1e6);
  return run(values, 1 << 20, [&] { count_up<<<blocks, 256>>>(values, 1 << 20); });
}
