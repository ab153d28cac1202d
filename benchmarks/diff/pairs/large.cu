// Kernels of about 5,000 instructions, to time diff itself: one loop, no loop, and a nest of loops.
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void one_loop(const float* in, float* out, int n) {
  float x[16];
  for (int j = 0; j < 16; j++) x[j] = in[THREAD + j * 256];
#pragma unroll 1
  for (int i = 0; i < n; i++)
#pragma unroll
    for (int k = 0; k < 5000; k++)
      x[k % 16] = SLOW && k % 250 == 0 ? x[k % 16] / x[(k + 5) % 16] : x[k % 16] * x[(k + 3) % 16] + x[(k + 7) % 16];
  for (int j = 0; j < 16; j++) out[THREAD + j * 256] = x[j];
}

extern "C" __global__ void no_loop(const float* in, float* out, int n) {
  float sum = 0;
#pragma unroll
  for (int k = 0; k < 830; k++)
    if (!SLOW || k % 10 || THREAD + k * 32 < n) sum = sum * in[THREAD + k * 32] + __sinf(sum);
  out[THREAD] = sum;
}

extern "C" __global__ void nested_loops(const float* in, float* out, int n) {
  constexpr int N = SLOW ? 40 : 16;
  float x[N];
#pragma unroll
  for (int j = 0; j < N; j++) x[j] = in[THREAD + j * 256];
#pragma unroll 1
  for (int i = 0; i < n; i++)
#pragma unroll
    for (int stage = 0; stage < 5; stage++) {
#pragma unroll 1
      for (int pass = 0; pass < 8; pass++)
#pragma unroll
        for (int k = 0; k < 1000; k++) x[k % N] = x[k % N] * x[(k + 3 + stage) % N] + x[(k + 7) % N];
      __syncthreads();
    }
#pragma unroll
  for (int j = 0; j < N; j++) out[THREAD + j * 256] = x[j];
}
