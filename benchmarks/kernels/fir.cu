// A 1024-tap FIR filter: out[i] is the sum of taps[j] * in[i + j]. Each thread slides a window of registers
// over 12 outputs, a stride at which 128-bit shared loads do not conflict.
constexpr int TAPS = 1024, BLOCK = 256, PER_THREAD = 12, CHUNK = 32, SPAN = BLOCK * PER_THREAD;

__constant__ float taps[TAPS];

extern "C" __global__ void __launch_bounds__(BLOCK) fir(const float4* __restrict__ in, float4* __restrict__ out) {
  __shared__ float4 samples[(SPAN + TAPS) / 4];
  const int first = blockIdx.x * (SPAN / 4), mine = threadIdx.x * (PER_THREAD / 4);
  for (int i = threadIdx.x; i < (SPAN + TAPS) / 4; i += BLOCK) samples[i] = in[first + i];
  __syncthreads();
  float y[PER_THREAD] = {};
  for (int base = 0; base < TAPS; base += CHUNK) {
    __align__(16) float window[PER_THREAD + CHUNK];
#pragma unroll
    for (int i = 0; i < (PER_THREAD + CHUNK) / 4; i++) ((float4*)window)[i] = samples[mine + base / 4 + i];
#pragma unroll
    for (int j = 0; j < CHUNK; j++)
#pragma unroll
      for (int i = 0; i < PER_THREAD; i++) y[i] += taps[base + j] * window[i + j];
  }
#pragma unroll
  for (int i = 0; i < PER_THREAD; i += 4)
    out[first + mine + i / 4] = make_float4(y[i], y[i + 1], y[i + 2], y[i + 3]);
}
