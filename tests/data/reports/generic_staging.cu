// With BUG, each generic load is stored to shared memory before the next one.
extern "C" __global__ void __launch_bounds__(256) stage(const unsigned long long* table, float* out, int n) {
  __shared__ float tile[8 * 256];
  const float* src = (const float*)table[0];  // a pointer of unknown space: LD, which may alias the STS
  int t = threadIdx.x;
  float s = 0;
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    const float* p = src + (size_t)(blockIdx.x * n + i) * 2048 + t;
    float v[8];
#pragma unroll
    for (int j = 0; j < 8; j++) { asm volatile("ld.f32 %0,[%1];" : "=f"(v[j]) : "l"(p + j * 256) : "memory"); if (BUG) tile[j * 256 + t] = v[j]; }
#pragma unroll
    for (int j = 0; j < 8; j++) if (!BUG) tile[j * 256 + t] = v[j];
    __syncthreads();
#pragma unroll
    for (int j = 0; j < 8; j++) s += tile[j * 256 + 255 - t];
    __syncthreads();
  }
  out[blockIdx.x * 256 + t] = s;
}
