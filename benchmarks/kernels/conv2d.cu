// A direct 3x3 convolution layer with ReLU. The input is [channels][height + 2][width + 2], the weights are
// [channels][3][3][filters] and the output is [filters][height][width]. A block computes 32 filters over
// 8x64 pixels, and a thread 8 filters over 8 pixels of a row.
constexpr int ROWS = 8, COLS = 64, FILTERS = 32, CHUNK = 8;

extern "C" __global__ void __launch_bounds__(256, 2)
conv2d(const float* __restrict__ image, const float* __restrict__ weights, float* __restrict__ out,
       int channels, int filters, int height, int width) {
  __shared__ __align__(16) float patch[CHUNK][ROWS + 2][COLS + 4], taps[CHUNK * 9][FILTERS];
  const int t = threadIdx.x, warp = t / 32, lane = t % 32;
  const int x = t % 8 * 8, y = t / 8 % 8, f = t / 64 * 8;
  const int x0 = blockIdx.x * COLS, y0 = blockIdx.y * ROWS, f0 = blockIdx.z * FILTERS;
  float acc[8][8] = {};
  for (int c0 = 0; c0 < channels; c0 += CHUNK) {
    const float* plane = image + ((size_t)(c0 + warp) * (height + 2) + y0) * (width + 2) + x0;
#pragma unroll
    for (int r = 0; r < ROWS + 2; r++)
      if (lane < 2) patch[warp][r][COLS + lane] = plane[r * (width + 2) + COLS + lane];
#pragma unroll
    for (int r = 0; r < ROWS + 2; r++)
      *(float2*)&patch[warp][r][2 * lane] = *(const float2*)&plane[r * (width + 2) + 2 * lane];
#pragma unroll
    for (int r = 0; r < 9; r++) taps[warp * 9 + r][lane] = weights[((c0 + warp) * 9 + r) * filters + f0 + lane];
    __syncthreads();
#pragma unroll 1
    for (int c = 0; c < CHUNK; c++)
#pragma unroll
      for (int dy = 0; dy < 3; dy++) {
        float line[10];
#pragma unroll
        for (int i = 0; i < 10; i++) line[i] = patch[c][y + dy][x + i];
#pragma unroll
        for (int dx = 0; dx < 3; dx++)
#pragma unroll
          for (int j = 0; j < 8; j++) {
            const float w = taps[c * 9 + dy * 3 + dx][f + j];
#pragma unroll
            for (int i = 0; i < 8; i++) acc[j][i] += w * line[i + dx];
          }
      }
    __syncthreads();
  }
#pragma unroll
  for (int j = 0; j < 8; j++) {
    float4* row = (float4*)&out[((size_t)(f0 + f + j) * height + y0 + y) * width + x0 + x];
#pragma unroll
    for (int i = 0; i < 8; i += 4)
      row[i / 4] = make_float4(fmaxf(acc[j][i], 0), fmaxf(acc[j][i + 1], 0), fmaxf(acc[j][i + 2], 0),
                               fmaxf(acc[j][i + 3], 0));
  }
}
