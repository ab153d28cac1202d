// Each thread divides by three sizes. As constants, the divisions become multiplications.
#include "../program.h"

__global__ void channels_last(char* out, const char* in, long channels, long height, long width) {
  long index = blockIdx.x * 256 + threadIdx.x;
  long channel = index % channels, x = index / channels % width, y = index / channels / width % height;
  out[index] = in[(channel * height + y) * width + x];
}

int main(int argc, char** argv) {
  int channels = argument(argc, argv, 3), count = channels * 1200 * 1600;
  char *out = random_array<char>(count), *in = random_array<char>(count, 100);
  return run(out, count, [&] { channels_last<<<count / 256, 256>>>(out, in, channels, 1200, 1600); });
}
