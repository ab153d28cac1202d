// A 5x5 box filter over an image with a border. With -DCHECKED every index is tested first, as a safe
// language would, and the first failure is recorded.
extern "C" __global__ void stencil(const float* in, float* out, int* failure, int rows, int columns) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  float sum = 0;
#pragma unroll
  for (int tap = 0; tap < 25; tap++) {
    const int row = y + tap / 5, column = x + tap % 5;
#ifdef CHECKED
    if (row < 0 || row >= rows || column < 0 || column >= columns) {
      atomicCAS(failure, 0, tap + 1);
      return;
    }
#endif
    sum += in[row * columns + column];
  }
  out[y * (columns - 4) + x] = sum * 0.04f;
}
