// C = A B in FP32, all row-major. A block of 256 threads computes a 128x128 tile, 8x8 per thread, and
// takes K eight at a time through double-buffered shared memory. M and N are multiples of 128, K of 8.
constexpr int TILE = 128, STEP = 8;

extern "C" __global__ void __launch_bounds__(256, 2)
sgemm(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n, int k) {
  __shared__ __align__(16) float sa[2][STEP][TILE + 4];  // transposed; the padding avoids store conflicts
  __shared__ __align__(16) float sb[2][STEP][TILE];
  const int t = threadIdx.x;
  const int row = t / 16 * 4, col = t % 16 * 4;  // four 4x4 patches, 64 apart
  const int a_row = t / 2, a_col = t % 2 * 4, b_row = t / 32, b_col = t % 32 * 4;
  a += (size_t)(blockIdx.y * TILE + a_row) * k + a_col;
  b += (size_t)b_row * n + blockIdx.x * TILE + b_col;

  float4 next_a = *(const float4*)a, next_b = *(const float4*)b;
  float sum[8][8] = {};
  for (int k0 = 0, side = 0; k0 < k; k0 += STEP, side ^= 1) {
    sa[side][a_col][a_row] = next_a.x;
    sa[side][a_col + 1][a_row] = next_a.y;
    sa[side][a_col + 2][a_row] = next_a.z;
    sa[side][a_col + 3][a_row] = next_a.w;
    *(float4*)&sb[side][b_row][b_col] = next_b;
    __syncthreads();
    if (k0 + STEP < k) {
      a += STEP;
      b += (size_t)STEP * n;
      next_a = *(const float4*)a;
      next_b = *(const float4*)b;
    }
#pragma unroll
    for (int s = 0; s < STEP; s++) {
      __align__(16) float x[8], y[8];
      *(float4*)&x[0] = *(const float4*)&sa[side][s][row];
      *(float4*)&x[4] = *(const float4*)&sa[side][s][row + 64];
      *(float4*)&y[0] = *(const float4*)&sb[side][s][col];
      *(float4*)&y[4] = *(const float4*)&sb[side][s][col + 64];
#pragma unroll
      for (int i = 0; i < 8; i++)
#pragma unroll
        for (int j = 0; j < 8; j++) sum[i][j] = fmaf(x[i], y[j], sum[i][j]);
    }
  }

  c += (size_t)(blockIdx.y * TILE + row) * n + blockIdx.x * TILE + col;
#pragma unroll
  for (int i = 0; i < 8; i++)
#pragma unroll
    for (int j = 0; j < 8; j += 4)
      *(float4*)&c[(size_t)(i / 4 * 64 + i % 4) * n + j * 16] =
          make_float4(sum[i][j], sum[i][j + 1], sum[i][j + 2], sum[i][j + 3]);
}
