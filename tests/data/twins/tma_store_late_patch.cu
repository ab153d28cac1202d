// Blocks on the diagonal patch their tile after the proxy fence, so the TMA store may miss the patch.
using u64 = unsigned long long;
struct alignas(64) TensorMap { u64 opaque[16]; };
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void fence_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ __forceinline__ void tma_store(const TensorMap& map, int x, int y, const void* from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1,%2}], [%3];"
               ::"l"(&map), "r"(x), "r"(y), "r"(smem(from)) : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

extern "C" __global__ void __launch_bounds__(256)
rbf_covariance(const float4* __restrict__ points, const __grid_constant__ TensorMap out, int n, float jitter) {
  __shared__ __align__(128) float tile[64][64];
  __shared__ float4 rows[64];
  const int t = threadIdx.x, row = blockIdx.y * 64, column = blockIdx.x * 64;
  if (t < 64) rows[t] = points[min(row + t, n - 1)];
  const float4 q = points[min(column + t % 64, n - 1)];
  __syncthreads();
  for (int r = t / 64; r < 64; r += 4) {
    const float4 p = rows[r];
    const float dx = p.x - q.x, dy = p.y - q.y, dz = p.z - q.z;
    tile[r][t % 64] = p.w * q.w * __expf(-0.5f * (dx * dx + dy * dy + dz * dz));
  }
  fence_proxy();
  __syncthreads();
  if (row == column) {
    if (t < 64) tile[t][t] += jitter;  // here
#if !BUG
    fence_proxy();
#endif
    __syncthreads();
  }
  if (t == 0) {
    tma_store(out, column, row, tile);  // here
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  }
}
