// Sixteen large blocks leave most SMs idle.
#include "../program.h"

__global__ void logistic_map(double* values, int steps) {
  double* value = values + blockIdx.x * blockDim.x + threadIdx.x;
  for (int step = 0; step < steps; step++) *value = 3.9 * *value * (1 - *value);
}

int main(int argc, char** argv) {
  int steps = argument(argc, argv, 4000);
  double* values = random_array<double>(16 * 1024);
  return run(values, 16 * 1024, [&] { logistic_map<<<16, 1024>>>(values, steps); });
}
