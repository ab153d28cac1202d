// A matrix transpose through padded 64x64 tiles of shared memory.
constexpr int TILE = 64, ROWS = 8;

extern "C" __global__ void __launch_bounds__(TILE * ROWS)
transpose(const float* __restrict__ in, float* __restrict__ out, int height, int width) {
  __shared__ float tile[TILE][TILE + 1];
  const int x0 = blockIdx.x * TILE, y0 = blockIdx.y * TILE, x = threadIdx.x;
#pragma unroll
  for (int i = 0; i < TILE; i += ROWS) {
    const int y = threadIdx.y + i;
    if (y0 + y < height && x0 + x < width) tile[y][x] = in[(size_t)(y0 + y) * width + x0 + x];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < TILE; i += ROWS) {
    const int y = threadIdx.y + i;
    if (x0 + y < width && y0 + x < height) out[(size_t)(x0 + y) * height + y0 + x] = tile[x][y];
  }
}
