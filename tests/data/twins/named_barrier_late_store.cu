// The producers arrive at the named barrier once the samples are stored, and store their peaks after that.
__device__ __forceinline__ void bar_sync(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
__device__ __forceinline__ void bar_arrive(int id, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
__device__ __forceinline__ float warp_max(float v) {
  for (int d = 16; d; d /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, d));
  return v;
}

constexpr int FULL = 1, EMPTY = 3, THREADS = 192;

extern "C" __global__ void __launch_bounds__(THREADS)
quantise_frames(const float4* __restrict__ x, char2* __restrict__ q, float* __restrict__ scales, int frames) {
  __shared__ __align__(16) float samples[2][256];
  __shared__ float peaks[2][2];
  const int t = threadIdx.x, first = blockIdx.x * frames;
  if (t < 64) {
    for (int i = 0; i < frames; i++) {
      const float4 v = x[(first + i) * 64 + t];
      if (i >= 2) bar_sync(EMPTY + i % 2, THREADS);
      *(float4*)&samples[i % 2][4 * t] = v;
#if BUG
      bar_arrive(FULL + i % 2, THREADS);
#endif
      const float peak = warp_max(fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
      if (t % 32 == 0) peaks[i % 2][t / 32] = peak;  // here
      __syncwarp();
#if !BUG
      bar_arrive(FULL + i % 2, THREADS);
#endif
    }
  } else {
    for (int i = 0; i < frames; i++) {
      bar_sync(FULL + i % 2, THREADS);
      const float peak = fmaxf(fmaxf(peaks[i % 2][0], peaks[i % 2][1]), 1e-6f);  // here
      const float2 v = *(const float2*)&samples[i % 2][2 * (t - 64)];
      if (i + 2 < frames) bar_arrive(EMPTY + i % 2, THREADS);
      const float scale = __fdividef(127.0f, peak);
      q[(first + i) * 128 + t - 64] = make_char2(__float2int_rn(v.x * scale), __float2int_rn(v.y * scale));
      if (t == 64) scales[first + i] = peak;
      __syncwarp();
    }
  }
}
