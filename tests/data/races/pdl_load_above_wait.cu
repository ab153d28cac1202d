// Like:   https://github.com/ggml-org/llama.cpp/pull/24030
// Build:  nvcc -cubin -lineinfo -arch=sm_90a -DBUG=0 pdl_load_above_wait.cu -o good.cubin; the same with -DBUG=1 -o bad.cubin
//         (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin
// Right:  Flag bad only: the compiler moved the load of index (LDG.E.CONSTANT) above the first ACQBULK. In good every LDG
//         follows it.
#if BUG
#define RESTRICT __restrict__
#else
#define RESTRICT
#endif
extern "C" __global__ void gather_rows(const float* RESTRICT x, const int* RESTRICT index, float* RESTRICT y, int n, int rows) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  for (int r = 0; r < rows; r++) {
    cudaGridDependencySynchronize();  // the kernel before this one writes x and index
    y[r * n + i] = x[index[blockIdx.y] * n + i] * r;
  }
}
