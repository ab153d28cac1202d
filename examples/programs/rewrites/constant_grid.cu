// Each thread takes a remainder by gridDim many times. As a constant, that is cheap.
#include "../program.h"

__global__ void hash_chain(unsigned* out) {
  uint64_t state = blockIdx.x * 256 + threadIdx.x;
  for (int round = 0; round < 32; round++) state = state * 0x9e3779b97f4a7c15 + state % gridDim.x;
  out[blockIdx.x * 256 + threadIdx.x] = state >> 32;
}

int main(int argc, char** argv) {
  int blocks = argument(argc, argv, 6000);
  unsigned* out = random_array<unsigned>(blocks * 256);
  return run(out, blocks * 256, [&] { hash_chain<<<blocks, 256>>>(out); });
}
