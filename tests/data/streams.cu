// Kernels whose warps wait for global memory, each in another way.

// Short blocks, each of which loads one word for a thread.
extern "C" __global__ void scale(const float* __restrict__ in, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 3 * in[i];
}

// Too few threads for their loop, which has one load under way at a time.
extern "C" __global__ void sum(const int* __restrict__ in, int* out, int n) {
    int total = 0, first = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 1
    for (int i = first; i < n; i += gridDim.x * blockDim.x) total += in[i];
    out[first] = total;
}

// The store may overwrite what the next trip loads, so the compiler cannot move that load up.
extern "C" __global__ void accumulate(const float* in, float* out, int n) {
    int t = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 1
    for (int i = t; i < n; i += gridDim.x * blockDim.x) out[t] += in[i];
}
