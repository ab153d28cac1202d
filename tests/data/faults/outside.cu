// Kernels whose launch must agree with CUDA's headers and with other libraries.
#include <cooperative_groups.h>
#include <cuda.h>

// CUtensorMap is alignas(64) in CUDA 12, and alignas(128) in CUDA 13.
struct Mapped { int* out; CUtensorMap map; int n; };
extern "C" __global__ void mapped(const __grid_constant__ Mapped x) { *x.out = x.n; }

extern "C" __global__ void reverse(int* out, int* scratch) {
  scratch[blockIdx.x] = blockIdx.x;
  cooperative_groups::this_grid().sync();
  out[blockIdx.x] = scratch[gridDim.x - 1 - blockIdx.x];
}

extern "C" __global__ void scatter(const int* index, const float* in, float* out, int* count, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) out[index[i]] = in[i], atomicAdd(count, 1);
}

struct Pair { const float* in; float* out; };
extern "C" __global__ void paired(Pair p) { p.out[threadIdx.x] = p.in[threadIdx.x]; }

extern "C" __global__ void indirect(float** table, float* other) { *table[threadIdx.x] = *other; }

extern "C" __global__ void staged(const float* in, float* out) {
  __shared__ float* volatile where;
  where = out;
  __syncthreads();
  *where = *in;
}
