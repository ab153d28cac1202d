// A persistent, double-buffered SGEMM has no barrier between tiles. With an odd number of steps, the next
// tile's first slice overwrites the buffer that slower warps still multiply.
extern "C" __global__ void __launch_bounds__(256)
sgemm_persistent(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
  __shared__ __align__(16) float as[2][8][68], bs[2][8][64];
  const int t = threadIdx.x, tx = t % 16 * 4, ty = t / 16 * 4, steps = k / 8;
  for (int tile = blockIdx.x; tile < m / 64 * (n / 64); tile += gridDim.x) {
    const int row = tile / (n / 64) * 64, column = tile % (n / 64) * 64;
    float2 next_a, next_b;
    auto fetch = [&](int step) {
      next_a = *(const float2*)&a[(row + t / 4) * k + step * 8 + t % 4 * 2];
      next_b = *(const float2*)&b[(step * 8 + t / 32) * n + column + t % 32 * 2];
    };
    auto stash = [&](int buffer) {
      as[buffer][t % 4 * 2][t / 4] = next_a.x;  // here
      as[buffer][t % 4 * 2 + 1][t / 4] = next_a.y;  // here
      *(float2*)&bs[buffer][t / 32][t % 32 * 2] = next_b;  // here
    };
    fetch(0);
    stash(0);  // here
    __syncthreads();
    float sum[4][4] = {};
    for (int step = 0; step < steps; step++) {
      if (step + 1 < steps) fetch(step + 1);
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const float4 x = *(const float4*)&as[step & 1][i][ty];  // here
        const float4 y = *(const float4*)&bs[step & 1][i][tx];  // here
        const float xs[4] = {x.x, x.y, x.z, x.w}, ys[4] = {y.x, y.y, y.z, y.w};
#pragma unroll
        for (int j = 0; j < 16; j++) sum[j / 4][j % 4] += xs[j / 4] * ys[j % 4];
      }
      if (step + 1 < steps) {
        stash(~step & 1);
        __syncthreads();
      }
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
      *(float4*)&c[(row + ty + i) * n + column + tx] = make_float4(sum[i][0], sum[i][1], sum[i][2], sum[i][3]);
#if !BUG
    if (steps & 1) __syncthreads();
#endif
  }
}
