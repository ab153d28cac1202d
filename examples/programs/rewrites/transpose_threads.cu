// threadIdx.x counts rows, so the threads of a warp all touch different cache lines.
#include "../program.h"

__global__ void blend(float* out, const float* in, int width) {
  int row = blockIdx.x * blockDim.x + threadIdx.x, column = blockIdx.y * blockDim.y + threadIdx.y;
  out[row * width + column] = 0.5f * (out[row * width + column] + in[row * width + column]);
}

int main(int argc, char** argv) {
  int width = argument(argc, argv, 2048), count = 2048 * width;
  float *out = random_array<float>(count), *in = random_array<float>(count);
  return run(out, count, [&] { blend<<<dim3(2048 / 32, width / 16), dim3(32, 16)>>>(out, in, width); });
}
