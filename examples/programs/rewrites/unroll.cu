// The compiler leaves this loop rolled, so each thread has one load in flight.
#include "../program.h"

__global__ void log_sums(float* out, const float* in, size_t count) {
  size_t first = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (size_t index = first; index < count; index += gridDim.x * blockDim.x) sum += log1pf(in[index]);
  out[first] = sum;
}

int main(int argc, char** argv) {
  int count = argument(argc, argv, 20000000), threads = 264 * 128;
  float *out = random_array<float>(threads), *in = random_array<float>(count);
  return run(out, threads, [&] { log_sums<<<264, 128>>>(out, in, count); });
}
