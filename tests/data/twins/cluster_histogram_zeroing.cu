// The bins are spread over a cluster, but only a block's own barrier follows their zeroing. Another block's
// atomics can land before it, or before the block has started.
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void cluster_arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }
__device__ __forceinline__ unsigned in_block(const void* p, int rank) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(smem(p)), "r"(rank));
  return address;
}

constexpr int BLOCKS = 4, BINS = 256;  // in each block

extern "C" __global__ void __cluster_dims__(BLOCKS) __launch_bounds__(128)
histogram(const float* __restrict__ x, unsigned* __restrict__ counts, int n, float low, float high) {
  __shared__ unsigned bins[BINS];
  const int t = threadIdx.x, rank = blockIdx.x % BLOCKS;
  for (int i = t; i < BINS; i += 128) bins[i] = 0;  // here
#if BUG
  __syncthreads();
#else
  cluster_arrive();
  cluster_wait();
#endif
  const float scale = BLOCKS * BINS / (high - low);
  for (int i = blockIdx.x * 128 + t; i < n; i += gridDim.x * 128) {
    const int bin = min(max(__float2int_rd((x[i] - low) * scale), 0), BLOCKS * BINS - 1);
    const unsigned address = in_block(&bins[bin % BINS], bin / BINS);
    asm volatile("red.relaxed.cluster.shared::cluster.add.u32 [%0], 1;" ::"r"(address) : "memory");  // here
  }
  cluster_arrive();
  cluster_wait();
  for (int i = t; i < BINS; i += 128)
    if (bins[i]) atomicAdd(&counts[rank * BINS + i], bins[i]);
}
