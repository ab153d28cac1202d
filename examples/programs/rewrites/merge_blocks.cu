// Each block does so little that the GPU cannot start them fast enough.
#include "../program.h"

__global__ void brighten(unsigned char* pixels) {
  pixels[blockIdx.x * blockDim.x + threadIdx.x] += blockIdx.x;
}

int main(int argc, char** argv) {
  int count = argument(argc, argv, 16) << 20;
  unsigned char* pixels = random_array<unsigned char>(count, 256);
  return run(pixels, count, [&] { brighten<<<count / 128, 128>>>(pixels); });
}
