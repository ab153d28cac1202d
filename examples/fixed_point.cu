// A product of 16-bit fixed-point matrices, with 32-bit sums. Both are stored with k as the slow index.
// A thread computes an 8x8 tile: a block takes 8 rows, and each thread 8 columns. Tiles are stored whole.
extern "C" __global__ void fixed_point(const int4* a, const int4* b, int4* c, int k) {
  a += blockIdx.x;
  b += threadIdx.x;
  int sum[64] = {};
#pragma unroll 1
  do {
    const int4 rows = *a, columns = *b;
    const short *x = (const short*)&rows, *y = (const short*)&columns;
    a += gridDim.x;
    b += blockDim.x;
#pragma unroll
    for (int i = 0; i < 64; i++) sum[i] += x[i / 8] * y[i % 8];
  } while (--k);
  c += (blockIdx.x * blockDim.x + threadIdx.x) * 16;
#pragma unroll
  for (int i = 0; i < 16; i++) c[i] = make_int4(sum[4 * i], sum[4 * i + 1], sum[4 * i + 2], sum[4 * i + 3]);
}
