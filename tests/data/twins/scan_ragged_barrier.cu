// A chunked block scan bounds its loop by each thread's own index. In the last chunk some warps skip the
// loop's barriers, and meet the others from the barrier after it.
extern "C" __global__ void __launch_bounds__(256)
row_offsets(const int* __restrict__ counts, int* __restrict__ offsets, int* __restrict__ sums, int n) {
  __shared__ int totals[8], carry;
  const int t = threadIdx.x, lane = t % 32, warp = t / 32;
  counts += blockIdx.x * n;
  offsets += blockIdx.x * n;
  if (t == 0) carry = 0;
#if BUG
  for (int i = t; i < n; i += 256) {
#else
  for (int i = t; i - t < n; i += 256) {
#endif
    const int own = i < n ? counts[i] : 0;
    int running = own;
#pragma unroll
    for (int d = 1; d < 32; d *= 2) {
      const int below = __shfl_up_sync(~0u, running, d);
      if (lane >= d) running += below;
    }
    if (lane == 31) totals[warp] = running;
    __syncthreads();  // here
    running += carry;
    for (int w = 0; w < warp; w++) running += totals[w];
    if (i < n) offsets[i] = running - own;
    __syncthreads();  // here
    if (i == min(i - t + 255, n - 1)) carry = running;
  }
  __syncthreads();  // here
  if (t == 255) sums[blockIdx.x] = carry;
}
