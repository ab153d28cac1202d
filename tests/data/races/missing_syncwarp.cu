// Like:   https://github.com/ikawrakow/ik_llama.cpp/pull/2502
// Build:  nvcc -cubin -lineinfo -arch=sm_90a -DBUG=0 missing_syncwarp.cu -o good.cubin; the same with -DBUG=1 -o bad.cubin
//         (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin; subptx diff good.cubin bad.cubin
// Right:  Flag bad only: lanes read what other lanes stored with no __syncwarp between (a vote does not order memory).
extern "C" __global__ void __launch_bounds__(32) compact(const int* ids, int* out, int n, int want) {
  __shared__ int kept[1024];
  int used = 0;
  for (int i = threadIdx.x; i < n; i += 32) {  // n is a multiple of 32, at most 1024
    bool hit = ids[i] == want;
    unsigned m = __ballot_sync(~0u, hit);
    if (hit) kept[used + __popc(m & ((1u << threadIdx.x) - 1))] = i;
    used += __popc(m);
  }
#if !BUG
  __syncwarp();
#endif
  for (int i = threadIdx.x; i < used; i += 32) out[i] = kept[i];
}
