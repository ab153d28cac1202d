// Each block of a cluster reads the others' partial sums, but nothing keeps a block from exiting while its
// shared memory is still being read.
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void cluster_arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }
__device__ __forceinline__ unsigned in_block(const void* p, int rank) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(smem(p)), "r"(rank));
  return address;
}

constexpr int BLOCKS = 4;

extern "C" __global__ void __cluster_dims__(BLOCKS) __launch_bounds__(128)
split_k_gemv(const float* __restrict__ w, const float* __restrict__ x, float* __restrict__ y, int n, int k) {
  __shared__ float partial[128];
  const int t = threadIdx.x, rank = blockIdx.x % BLOCKS, first = blockIdx.x / BLOCKS * 128;
  float sum = 0;
  for (int i = rank; i < k; i += BLOCKS) sum += w[i * n + first + t] * x[i];
  partial[t] = sum;
  cluster_arrive();
  cluster_wait();
  // A block finishes a quarter of the columns, with four lanes for each.
  const int column = rank * 32 + t / BLOCKS;
  const unsigned address = in_block(&partial[column], t % BLOCKS);
  asm volatile("ld.shared::cluster.f32 %0, [%1];" : "=f"(sum) : "r"(address) : "memory");  // here
#if !BUG
  cluster_arrive();
#endif
  sum += __shfl_xor_sync(~0u, sum, 1);
  sum += __shfl_xor_sync(~0u, sum, 2);
  if (t % BLOCKS == 0) y[first + column] = fmaxf(sum, 0.0f);
#if !BUG
  cluster_wait();
#endif
}
