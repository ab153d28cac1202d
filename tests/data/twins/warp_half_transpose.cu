// Each warp transposes a tile of halves through shared memory, and trusts the shuffles of a reduction to
// order its stores before the other lanes' loads. The __syncwarp is missing.
#include <cuda_fp16.h>
__device__ __forceinline__ float warp_max(float v) {
  for (int d = 16; d; d /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, d));
  return v;
}

extern "C" __global__ void __launch_bounds__(128)
scale_transpose(const __half* __restrict__ x, __half* __restrict__ y, float* __restrict__ peaks, int rows, int columns) {
  __shared__ __half tiles[4][32][33];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = blockIdx.x * 32;
  auto& tile = tiles[warp];
  for (int column = warp * 32; column < columns; column += 128) {
    float peak = 1e-6f;
#pragma unroll 8
    for (int r = 0; r < 32; r++) {
      const __half v = x[(row + r) * columns + column + lane];
      peak = fmaxf(peak, fabsf(__half2float(v)));
      tile[r][lane] = v;  // here
    }
    peak = warp_max(peak);
    const float scale = __fdividef(448.0f, peak);
#if !BUG
    __syncwarp();
#endif
#pragma unroll 8
    for (int c = 0; c < 32; c++) {
      const __half v = tile[lane][c];  // here
      y[(column + c) * rows + row + lane] = __float2half(__half2float(v) * scale);
    }
    if (lane == 0) peaks[blockIdx.x * (columns / 32) + column / 32] = peak;
    __syncwarp();
  }
}
