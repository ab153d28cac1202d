// The Euclidean distance between every point of p ([dims][m]) and every point of q ([dims][n]), from the
// differences, which loses no precision for near points. Tiles are 128x64, with 8x4 per thread.
constexpr int P_TILE = 128, Q_TILE = 64, DEPTH = 16;

extern "C" __global__ void __launch_bounds__(256)
distances(const float* __restrict__ p, const float* __restrict__ q, float* __restrict__ out, int m, int n,
          int dims) {
  __shared__ __align__(16) float sp[DEPTH][P_TILE], sq[DEPTH][Q_TILE];
  const int u = threadIdx.y, v = threadIdx.x * 4;
  const int p0 = blockIdx.y * P_TILE, q0 = blockIdx.x * Q_TILE;
  float squares[8][4] = {};
  for (int d0 = 0; d0 < dims; d0 += DEPTH) {
    *(float4*)&sp[u][v] = *(const float4*)&p[(size_t)(d0 + u) * m + p0 + v];
    *(float4*)&sp[u][v + 64] = *(const float4*)&p[(size_t)(d0 + u) * m + p0 + v + 64];
    *(float4*)&sq[u][v] = *(const float4*)&q[(size_t)(d0 + u) * n + q0 + v];
    __syncthreads();
#pragma unroll 8
    for (int d = 0; d < DEPTH; d++)
#pragma unroll
      for (int i = 0; i < 8; i++)
#pragma unroll
        for (int j = 0; j < 4; j++) {
          const float gap = sp[d][u * 8 + i] - sq[d][v + j];
          squares[i][j] += gap * gap;
        }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const float* s = squares[i];
    *(float4*)&out[(size_t)(p0 + u * 8 + i) * n + q0 + v] =
        make_float4(sqrtf(s[0]), sqrtf(s[1]), sqrtf(s[2]), sqrtf(s[3]));
  }
}
