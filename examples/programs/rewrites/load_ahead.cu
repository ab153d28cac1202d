// Each trip loads and then computes at length. With the load a trip ahead, the two overlap.
#include "../program.h"

__global__ void oscillate(float* out, const float* forces, int steps) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  float angle = 0;
  for (int step = 0; step < steps; step++) angle = sinf(angle + forces[step * 16384 + index]) / (2 + angle);
  out[index] = angle;
}

int main(int argc, char** argv) {
  int steps = argument(argc, argv, 1000);
  float *out = random_array<float>(16384), *forces = random_array<float>(steps * 16384);
  return run(out, 16384, [&] { oscillate<<<128, 128>>>(out, forces, steps); });
}
