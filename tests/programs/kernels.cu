// Kernels for the mock GPU, which looks only at their names, parameters and lengths.
__constant__ int weights[4];
__device__ int calls;

// It is much shorter once n is a constant.
extern "C" __global__ void divide(int* out, const int* in, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] / n + i % n;
}

// It is shorter once `in` is known not to change.
extern "C" __global__ void repeat(int* out, const int* in, int) {
#pragma unroll
  for (int k = 0; k < 12; k++) out[k * 32 + threadIdx.x] = in[threadIdx.x] * 77 + 1;
}

extern "C" __global__ void variables(int* out, const int* in, int n) {
  out[threadIdx.x] = in[threadIdx.x] / n * weights[threadIdx.x & 3] + calls;
}

extern "C" __global__ void hinted(int* out, const int*, int) { out[threadIdx.x] = 1; }

extern "C" __global__ void chase(int* out, int** in, int n) { out[threadIdx.x] = **in / n; }

extern "C" __global__ void random_sum(int* out, const int* in, int n) { atomicAdd(out, *in / n); }

extern "C" __global__ void textured(int* out, cudaTextureObject_t in, int n) {
  *out = tex1Dfetch<int>(in, n);
}
