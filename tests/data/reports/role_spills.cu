// For sm_100a. With BUG the heavy role has too small a setmaxnreg budget, and spills.
#define N 164
extern "C" __global__ void __launch_bounds__(512, 1) roles(const float* in, float* out, int n) {
  __shared__ float feed[256];
  int t = threadIdx.x;
  if (t < 256) {  // two heavy warpgroups
#if BUG
    asm volatile("setmaxnreg.inc.sync.aligned.u32 168;");
#else
    asm volatile("setmaxnreg.inc.sync.aligned.u32 184;");
#endif
    float s[N];
#pragma unroll
    for (int j = 0; j < N; j++) s[j] = in[j * 256 + t];
#pragma unroll 1
    for (int i = 0; i < n; i++) {
      asm volatile("bar.sync 1, 512;" ::: "memory");
      float m = feed[t];
      asm volatile("bar.sync 2, 512;" ::: "memory");
#pragma unroll
      for (int j = 0; j < N; j++) s[j] = fmaf(s[j], m, s[(j + 1) % N]);
    }
#pragma unroll
    for (int j = 0; j < N; j++) out[j * 256 + t] = s[j];
  } else {  // two light ones
    asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
#pragma unroll 1
    for (int i = 0; i < n; i++) {
      feed[t - 256] = in[i * 256 + t];
      asm volatile("bar.sync 1, 512;" ::: "memory");
      asm volatile("bar.sync 2, 512;" ::: "memory");
    }
  }
}
