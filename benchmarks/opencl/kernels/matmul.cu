// The textbook matrix product, with 16x16 tiles in shared memory.
#define SIDE 16

extern "C" __global__ void matmul(const float* a, const float* b, float* c, int n) {
  __shared__ float left[SIDE][SIDE], right[SIDE][SIDE];
  const int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * SIDE + x, row = blockIdx.y * SIDE + y;
  float sum = 0;
  for (int base = 0; base < n; base += SIDE) {
    left[y][x] = a[row * n + base + x];
    right[y][x] = b[(base + y) * n + column];
    __syncthreads();
    for (int k = 0; k < SIDE; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
