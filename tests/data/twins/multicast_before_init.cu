// The multicast is issued between the cluster barrier's arrival and its wait, so it can signal the other
// block's mbarrier before that is initialised.
using u64 = unsigned long long;
struct alignas(64) TensorMap { u64 opaque[16]; };
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void mbar_init(u64* bar, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(smem(bar)), "r"(count) : "memory");
}
__device__ __forceinline__ void mbar_expect(u64* bar, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(smem(bar)), "r"(bytes) : "memory");
}
__device__ __forceinline__ void mbar_wait(u64* bar, int parity) {
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(smem(bar)), "r"(parity) : "memory");
}
__device__ __forceinline__ void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ __forceinline__ void tma_multicast(void* to, const TensorMap& map, int x, int y, u64* bar, unsigned short blocks) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2,%3}], [%4], %5;"
               ::"r"(smem(to)), "l"(&map), "r"(x), "r"(y), "r"(smem(bar)), "h"(blocks) : "memory");
}
__device__ __forceinline__ void cluster_arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

extern "C" __global__ void __cluster_dims__(2) __launch_bounds__(128)
nearest_centroid(const __grid_constant__ TensorMap centroids, const float4* __restrict__ points, int* __restrict__ labels) {
  __shared__ __align__(128) float4 table[64][2];
  __shared__ u64 full;
  const int t = threadIdx.x, rank = blockIdx.x % 2, i = blockIdx.x * 128 + t;
  if (t == 0) {
    mbar_init(&full, 1);  // here
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    fence_proxy();
  }
  cluster_arrive();
  const float4 p = points[2 * i], q = points[2 * i + 1];
#if !BUG
  cluster_wait();
#endif
  if (t == 0) {  // each block fetches half of the table for both
    mbar_expect(&full, sizeof table);
    tma_multicast(table[rank * 32], centroids, 0, rank * 32, &full, 3);  // here
  }
#if BUG
  cluster_wait();
#endif
  mbar_wait(&full, 0);
  cluster_arrive();
  float best = -1e30f;
  int label = 0;
#pragma unroll 4
  for (int j = 0; j < 64; j++) {
    const float4 u = table[j][0], v = table[j][1];
    const float score = p.x * u.x + p.y * u.y + p.z * u.z + p.w * u.w + q.x * v.x + q.y * v.y + q.z * v.z + q.w * v.w;
    if (score > best) best = score, label = j;
  }
  labels[i] = label;
  cluster_wait();
}
