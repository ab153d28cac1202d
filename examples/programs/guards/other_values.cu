// Tuned with no argument, the divisor is the constant 7. With another, the original code has to run.
#include "../program.h"

__global__ void divide(int* out, const int* in, int divisor) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index] = in[index] / divisor;
}

int main(int argc, char** argv) {
  int divisor = argument(argc, argv, 7), *out = random_array<int>(1 << 20),
      *in = random_array<int>(1 << 20, 1e6);
  return run(out, 1 << 20, [&] { divide<<<4096, 256>>>(out, in, divisor); });
}
