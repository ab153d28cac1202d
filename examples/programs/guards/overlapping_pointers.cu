// Tuned with no argument, `in` is never written. With 1 it is `out` itself, and the original code has to run.
#include "../program.h"

__global__ void accumulate(int* out, const int* in, int steps) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  for (int step = 0; step < steps; step++) out[index] += in[index] / 3 + step;
}

int main(int argc, char** argv) {
  int count = 1 << 18, *out = random_array<int>(count, 1e3), *other = random_array<int>(count, 1e3);
  const int* in = argument(argc, argv, 0) ? out : other;
  return run(out, count, [&] { accumulate<<<count / 256, 256>>>(out, in, 50); });
}
