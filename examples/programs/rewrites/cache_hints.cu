// Each thread walks along a row of its own. Asked to, the L2 fetches 256 bytes of it at a time.
#include "../program.h"

__global__ void row_maxima(float* out, const float* in, int columns) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  float largest = 0;
  for (int column = 0; column < columns; column++) largest = fmaxf(largest, in[row * columns + column]);
  out[row] = largest;
}

int main(int argc, char** argv) {
  int columns = argument(argc, argv, 4100);
  float *out = random_array<float>(4096), *in = random_array<float>(4096 * columns);
  return run(out, 4096, [&] { row_maxima<<<128, 32>>>(out, in, columns); });
}
