// Tuned with no argument, each block does the work of several. With 65537 blocks, the original code has to
// run.
#include "../program.h"

__global__ void count_up(int* values) { values[blockIdx.x * blockDim.x + threadIdx.x]++; }

int main(int argc, char** argv) {
  int blocks = argument(argc, argv, 65536), count = 70000 * 64, *values = random_array<int>(count, 1e6);
  return run(values, count, [&] { count_up<<<blocks, 64>>>(values); });
}
