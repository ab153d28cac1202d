// The sum of an array, by as many threads as the device holds at once. The host defines THREADS from what
// its API reports, and any others leave at once.
#ifndef THREADS
#define THREADS 270336
#endif

extern "C" __global__ void total(const unsigned* in, unsigned* out, int count) {
  __shared__ unsigned shared;
  const int first = blockIdx.x * blockDim.x + threadIdx.x;
  if (first >= THREADS) return;
  if (threadIdx.x == 0) shared = 0;
  __syncthreads();
  unsigned sum = 0;
#pragma unroll 1
  for (int i = first; i < count; i += THREADS) sum += in[i];
  atomicAdd(&shared, sum);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(out, shared);
}
