// Tuned with no argument, launch bounds allow 128 threads. With 1024, the original code has to run.
#include "../program.h"

__global__ void square(float* out, const float* in) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index] = in[index] * in[index];
}

int main(int argc, char** argv) {
  int threads = argument(argc, argv, 128), count = 1 << 20;
  float *out = random_array<float>(count), *in = random_array<float>(count);
  return run(out, count, [&] { square<<<count / threads, threads>>>(out, in); });
}
