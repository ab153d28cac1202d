// C = alpha A B in FP32, all row-major, with 128x64x16 tiles and 8x4 per thread.
constexpr int BM = 128, BN = 64, BK = 16, TM = 8, TN = 4;

extern "C" __global__ void __launch_bounds__(256)
sgemm_8x4(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int n, int k,
          float alpha) {
  __shared__ __align__(16) float left[BK][BM + 4], right[BK][BN];
  const int t = threadIdx.x, ty = t / (BN / TN), tx = t % (BN / TN);
  a += (size_t)blockIdx.y * BM * k;
  b += blockIdx.x * BN;
  float acc[TM][TN] = {};
  for (int base = 0; base < k; base += BK) {
#pragma unroll
    for (int pass = 0; pass < 2; pass++) {
      const int r = pass * 64 + t / 4, q = t % 4 * 4;
      const float4 v = *(const float4*)&a[(size_t)r * k + base + q];
      left[q][r] = v.x, left[q + 1][r] = v.y, left[q + 2][r] = v.z, left[q + 3][r] = v.w;
    }
    *(float4*)&right[ty][tx * TN] = *(const float4*)&b[(size_t)(base + ty) * n + tx * TN];
    __syncthreads();
#pragma unroll
    for (int p = 0; p < BK; p++)
#pragma unroll
      for (int i = 0; i < TM; i++)
#pragma unroll
        for (int j = 0; j < TN; j++) acc[i][j] += left[p][ty * TM + i] * right[p][tx * TN + j];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < TM; i++)
    *(float4*)&c[(size_t)(blockIdx.y * BM + ty * TM + i) * n + blockIdx.x * BN + tx * TN] =
        make_float4(alpha * acc[i][0], alpha * acc[i][1], alpha * acc[i][2], alpha * acc[i][3]);
}
