// Tuned with no argument, it runs on another grid. In clusters of 2 blocks, the original code has to run.
#include "../program.h"

__global__ void count_up(int* values) { values[blockIdx.x * blockDim.x + threadIdx.x]++; }

int main(int argc, char** argv) {
  int blocks = 2 * 16385, *values = random_array<int>(blocks * 64, 1e6);
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {unsigned(argument(argc, argv, 0)), 1, 1};
  cudaLaunchConfig_t config = {dim3(blocks), dim3(64), 0, nullptr, &cluster, argc > 1};
  return run(values, blocks * 64, [&] { cudaLaunchKernelEx(&config, count_up, values); });
}
