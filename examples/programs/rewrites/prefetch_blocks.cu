// Each thread loads one word and ends, which leaves too few bytes in flight to keep DRAM busy.
#include "../program.h"

__global__ void scale(float* out, const float* in, float factor) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index] = factor * in[index];
}

int main(int argc, char** argv) {
  int count = argument(argc, argv, 24) << 20;
  float *out = random_array<float>(count), *in = random_array<float>(count);
  return run(out, count, [&] { scale<<<count / 512, 512>>>(out, in, 1.5f); });
}
