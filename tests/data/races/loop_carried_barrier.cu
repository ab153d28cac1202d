// Like:   https://github.com/ikawrakow/ik_llama.cpp/pull/1649
// Build:  nvcc -cubin -lineinfo -arch=sm_90a -DBUG=0 loop_carried_barrier.cu -o good.cubin; the same with -DBUG=1 -o bad.cubin
//         (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin
// Right:  Flag bad only: the next trip's STS races with another warp's LDS.
extern "C" __global__ void __launch_bounds__(128) scan_state(const float* key, float* out, int steps) {
  __shared__ float k[128];
  float state = 0;
#pragma unroll 1
  for (int t = 0; t < steps; t++) {
    k[threadIdx.x] = key[t * 128 + threadIdx.x];
    __syncthreads();
    state = 0.5f * state + k[127 - threadIdx.x];
#if !BUG
    __syncthreads();  // other warps must have read k before the next trip overwrites it
#endif
  }
  out[blockIdx.x * 128 + threadIdx.x] = state;
}
