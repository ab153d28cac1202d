// Rows of four-bit weights times four vectors of bytes: a block for each row. A group of 32 weights has a six-bit
// scale and offset, which even and odd groups pack in different ways.
__device__ int group_dot(const uint4& weights, const unsigned short* packed, int group, const int4* vector) {
  unsigned short both;
  if (group % 2) both = (packed[1] & 0x0f0f) | (packed[0] & 0xc0c0) >> 2;
  else both = packed[0] & 0x3f3f;
  const unsigned char* fields = (const unsigned char*)&both;
  const unsigned words[] = {weights.x, weights.y, weights.z, weights.w};
  int dot = 0, total = 0;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int bytes[] = {vector[half].x, vector[half].y, vector[half].z, vector[half].w};
#pragma unroll
    for (int word = 0; word < 4; word++) {
      dot = __dp4a((int)(words[word] >> 4 * half & 0x0f0f0f0f), bytes[word], dot);
      total = __dp4a(0x01010101, bytes[word], total);
    }
  }
  return dot * fields[0] - total * fields[1];
}

extern "C" __global__ void __launch_bounds__(32) quantized_batch(
    const uint4* __restrict__ weights, const unsigned short* __restrict__ scales, const int4* __restrict__ vectors,
    float* __restrict__ result, int groups) {
  const size_t row = (size_t)blockIdx.x * groups;
  float sums[4] = {};
#pragma unroll 1
  for (int group = threadIdx.x; group < groups; group += 32) {
    const uint4 own = weights[row + group];
#pragma unroll
    for (int batch = 0; batch < 4; batch++)
      sums[batch] += group_dot(own, scales + row + group / 2 * 2, group, vectors + 2 * (batch * groups + group));
  }
#pragma unroll
  for (int batch = 0; batch < 4; batch++) {
    for (int distance = 16; distance; distance /= 2) sums[batch] += __shfl_xor_sync(~0u, sums[batch], distance);
    if (threadIdx.x == 0) result[4 * blockIdx.x + batch] = sums[batch];
  }
}
