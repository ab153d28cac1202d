// The halo's row is clamped to the height and not to the last row, so the bottom blocks read past the image.
extern "C" __global__ void __launch_bounds__(256)
blur_3x3(const unsigned char* __restrict__ image, unsigned char* __restrict__ out, int width, int height) {
  __shared__ unsigned char tile[10][34];
  __shared__ unsigned short across[10][32];
  const int tx = threadIdx.x, ty = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 8;
  for (int i = ty * 32 + tx; i < 10 * 34; i += 256) {
    const int x = min(max(left + i % 34 - 1, 0), width - 1);
#if BUG
    const int y = min(max(top + i / 34 - 1, 0), height);
#else
    const int y = min(max(top + i / 34 - 1, 0), height - 1);
#endif
    tile[i / 34][i % 34] = image[y * width + x];  // here
  }
  __syncthreads();
  for (int r = ty; r < 10; r += 8) across[r][tx] = tile[r][tx] + 2 * tile[r][tx + 1] + tile[r][tx + 2];
  __syncthreads();
  if (left + tx < width && top + ty < height)
    out[(top + ty) * width + left + tx] = (across[ty][tx] + 2 * across[ty + 1][tx] + across[ty + 2][tx] + 8) / 16;
}
