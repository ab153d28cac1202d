// A histogram too large for shared memory. Each pass over the keys counts as many bins as fill half of
// the cache. The host defines CACHE_BYTES from what its API reports.
#ifndef CACHE_BYTES
#define CACHE_BYTES 52428800
#endif

extern "C" __global__ void histogram(const unsigned* keys, unsigned* bins, int count, int size) {
  const unsigned window = CACHE_BYTES / 2 / sizeof(unsigned);
  for (unsigned low = 0; low < size; low += window)
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
      const unsigned key = keys[i];
      if (key - low < window) atomicAdd(bins + key, 1u);
    }
}
