// Spectral time stepping of many 32-point complex signals, one per thread and held in registers. Each step is
// an FFT, a turn of each frequency's phase, and an inverse FFT. Signals are stored as [32][count], and
// `angles` is in bit-reversed order, as the spectrum is.
constexpr int N = 32;

__device__ __forceinline__ float2 times(float2 a, float2 b) {
  return make_float2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

// v * exp(sign * 2 pi i k / N), for a k below N / 2 that is known at compile time.
__device__ __forceinline__ float2 twiddle(float2 v, int k, float sign) {
  const float cosine[9] = {1, 0.98078528f, 0.92387953f, 0.83146961f, 0.70710678f,
                           0.55557023f, 0.38268343f, 0.19509032f, 0};
  if (k == 0) return v;
  if (k == 8) return make_float2(-sign * v.y, sign * v.x);
  return times(v, k < 8 ? make_float2(cosine[k], sign * cosine[8 - k])
                        : make_float2(-cosine[16 - k], sign * cosine[k - 8]));
}

template <int HALF, bool INVERSE> __device__ __forceinline__ void butterflies(float2 (&v)[N]) {
  if constexpr (INVERSE && HALF > 1) butterflies<HALF / 2, true>(v);
#pragma unroll
  for (int pair = 0; pair < N / 2; pair++) {
    const int low = pair / HALF * 2 * HALF + pair % HALF, k = pair % HALF * (N / 2 / HALF);
    const float2 a = v[low], b = INVERSE ? twiddle(v[low + HALF], k, 1) : v[low + HALF];
    const float2 difference = make_float2(a.x - b.x, a.y - b.y);
    v[low] = make_float2(a.x + b.x, a.y + b.y);
    v[low + HALF] = INVERSE ? difference : twiddle(difference, k, -1);
  }
  if constexpr (!INVERSE && HALF > 1) butterflies<HALF / 2, false>(v);
}

extern "C" __global__ void __launch_bounds__(128)
fft(const float2* __restrict__ in, const float* __restrict__ angles, float2* __restrict__ out, int count,
    int steps) {
  __shared__ float2 turn[N];
  if (threadIdx.x < N)
    turn[threadIdx.x] = make_float2(__cosf(angles[threadIdx.x]) / N, __sinf(angles[threadIdx.x]) / N);
  __syncthreads();
  const int signal = blockIdx.x * blockDim.x + threadIdx.x;
  float2 v[N];
#pragma unroll
  for (int i = 0; i < N; i++) v[i] = in[(size_t)i * count + signal];
  for (int step = 0; step < steps; step++) {
    butterflies<N / 2, false>(v);
#pragma unroll
    for (int i = 0; i < N; i++) v[i] = times(v[i], turn[i]);
    butterflies<N / 2, true>(v);
  }
#pragma unroll
  for (int i = 0; i < N; i++) out[(size_t)i * count + signal] = v[i];
}
