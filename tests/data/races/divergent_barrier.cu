// Like:   https://github.com/ggml-org/llama.cpp/pull/13469
// Build:  nvcc -cubin -lineinfo -arch=sm_90a -DBUG=0 divergent_barrier.cu -o good.cubin; the same with -DBUG=1 -o bad.cubin
//         (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin
// Right:  Flag bad only: a block-wide barrier that two of the four warps reach.
extern "C" __global__ void __launch_bounds__(128) combine(const float* in, float* out, int n) {
  __shared__ float part[128];
  float s = 0;
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    part[threadIdx.x] = in[i * 128 + threadIdx.x];
    __syncthreads();
    if (threadIdx.x < 64) {
      s += part[threadIdx.x + 64];
#if BUG
      __syncthreads();  // only warps 0 and 1 come here
#endif
    }
#if !BUG
    __syncthreads();
#endif
  }
  out[threadIdx.x] = s;
}
