// Rows of six-bit weights times a vector of bytes, as in a language model's decoding: a block for each row.
// Each word of `low` has four bits of eight weights, and each half of `high` their other two.
extern "C" __global__ void __launch_bounds__(128) quantized_dot(
    const unsigned* __restrict__ low, const unsigned short* __restrict__ high, const signed char* __restrict__ scales,
    const int* __restrict__ vector, float* __restrict__ result, int words) {
  const int thread = 32 * threadIdx.y + threadIdx.x;
  const size_t row = (size_t)blockIdx.x * words;
  float sum = 0;
#pragma unroll 1
  for (int word = thread; word < words; word += 128) {
    const unsigned nibbles = low[row + word], pairs = __byte_perm(high[row + word], 0, 0x1010) >> 2 * (thread % 2);
    int dot = 0;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const unsigned weights = nibbles >> 4 * half & 0x0f0f0f0f | pairs << 4 >> 4 * half & 0x30303030;
      dot = __dp4a((int)__vsubss4(weights, 0x20202020), vector[2 * word + half], dot);
    }
    sum += (float)(dot * scales[(row + word) / 2]);
  }
  __shared__ float sums[4];
  for (int distance = 16; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x == 0) sums[threadIdx.y] = sum;
  __syncthreads();
  if (thread == 0) result[blockIdx.x] = sums[0] + sums[1] + sums[2] + sums[3];
}
