// Each trip waits for DRAM, and its store keeps the next load from starting earlier.
#include "../program.h"

__global__ void running_mean(float* values, int rows, int columns) {
  float mean = 0, *value = values + blockIdx.x * blockDim.x + threadIdx.x;
  for (int row = 0; row < rows; row++, value += columns) *value = mean = 0.9f * mean + 0.1f * *value;
}

int main(int argc, char** argv) {
  int rows = argument(argc, argv, 1024), columns = 1 << 14;
  float* values = random_array<float>(rows * columns);
  return run(values, rows * columns, [&] { running_mean<<<columns / 128, 128>>>(values, rows, columns); });
}
