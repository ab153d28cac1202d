// Tuned with no argument, blockDim is the constant 256. With 128, the original code has to run.
#include "../program.h"

__global__ void reverse_each_block(int* out, const int* in) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = in[(blockIdx.x + 1) * blockDim.x - 1 - threadIdx.x];
}

int main(int argc, char** argv) {
  int threads = argument(argc, argv, 256), *out = random_array<int>(1 << 20),
      *in = random_array<int>(1 << 20, 1e6);
  return run(out, 1 << 20, [&] { reverse_each_block<<<4096, threads>>>(out, in); });
}
