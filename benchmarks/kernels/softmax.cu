// The softmax of each row of 4096 floats. A block holds its row in registers, so memory is crossed once each way.
constexpr int BLOCK = 256, VECTORS = 4;

template <class Combine> __device__ float across_block(float value, float* scratch, Combine combine) {
  for (int lanes = 16; lanes > 0; lanes /= 2) value = combine(value, __shfl_xor_sync(~0u, value, lanes));
  if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
  __syncthreads();
  value = scratch[0];
  for (int warp = 1; warp < BLOCK / 32; warp++) value = combine(value, scratch[warp]);
  return value;
}

extern "C" __global__ void __launch_bounds__(BLOCK) softmax(const float4* __restrict__ in, float4* __restrict__ out) {
  __shared__ float peaks[BLOCK / 32], totals[BLOCK / 32];
  const size_t first = (size_t)blockIdx.x * BLOCK * VECTORS + threadIdx.x;
  float4 v[VECTORS];
  float peak = -3.4e38f, total = 0;
#pragma unroll
  for (int i = 0; i < VECTORS; i++) {
    v[i] = in[first + i * BLOCK];
    peak = fmaxf(peak, fmaxf(fmaxf(v[i].x, v[i].y), fmaxf(v[i].z, v[i].w)));
  }
  peak = across_block(peak, peaks, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
  for (float4& e : v) {
    e = make_float4(__expf(e.x - peak), __expf(e.y - peak), __expf(e.z - peak), __expf(e.w - peak));
    total += e.x + e.y + e.z + e.w;
  }
  const float scale = 1 / across_block(total, totals, [](float a, float b) { return a + b; });
#pragma unroll
  for (int i = 0; i < VECTORS; i++)
    out[first + i * BLOCK] = make_float4(v[i].x * scale, v[i].y * scale, v[i].z * scale, v[i].w * scale);
}
