// A four-stage cp.async pipeline commits no empty groups while it drains, so its wait count is too high for
// the last two steps, and ldmatrix reads tiles that are still in flight.
#include <cuda_fp16.h>
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void cp_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(smem(to)), "l"(from) : "memory");
}
__device__ __forceinline__ void cp_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
__device__ __forceinline__ void ldmatrix(unsigned (&r)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(smem(row)) : "memory");
}
__device__ __forceinline__ void mma_16x8(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

constexpr int STAGES = 4;

extern "C" __global__ void __launch_bounds__(128)
hgemm_multistage(const __half* __restrict__ a, const __half* __restrict__ b, float* __restrict__ c, int n, int k) {
  __shared__ __align__(16) __half as[STAGES][64][40], bs[STAGES][64][40];
  const int t = threadIdx.x, lane = t % 32, warp = t / 32, steps = k / 32;
  auto request = [&](int step) {
#pragma unroll
    for (int r = t / 4; r < 64; r += 32) {
      cp_async(&as[step % STAGES][r][t % 4 * 8], &a[(blockIdx.y * 64 + r) * k + step * 32 + t % 4 * 8]);  // here
      cp_async(&bs[step % STAGES][r][t % 4 * 8], &b[(blockIdx.x * 64 + r) * k + step * 32 + t % 4 * 8]);  // here
    }
  };
  for (int step = 0; step < STAGES - 1; step++) {
    if (step < steps) request(step);
    cp_commit();
  }
  float sum[8][4] = {};
  for (int step = 0; step < steps; step++) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
    const bool more = step + STAGES - 1 < steps;
    if (more) request(step + STAGES - 1);
#if BUG
    if (more) cp_commit();
#else
    cp_commit();
#endif
#pragma unroll
    for (int i = 0; i < 32; i += 16) {
      unsigned x[4], y[4];
      ldmatrix(x, &as[step % STAGES][warp * 16 + lane % 16][i + lane / 16 * 8]);  // here
#pragma unroll
      for (int j = 0; j < 4; j++) {
        ldmatrix(y, &bs[step % STAGES][j * 16 + lane / 16 * 8 + lane % 8][i + (lane & 8)]);  // here
        mma_16x8(sum[2 * j], x, y[0], y[1]);
        mma_16x8(sum[2 * j + 1], x, y[2], y[3]);
      }
    }
  }
  c += (blockIdx.y * 64 + warp * 16 + lane / 4) * n + blockIdx.x * 64 + lane % 4 * 2;
#pragma unroll
  for (int j = 0; j < 8; j++) {
    *(float2*)&c[j * 8] = make_float2(sum[j][0], sum[j][1]);
    *(float2*)&c[8 * n + j * 8] = make_float2(sum[j][2], sum[j][3]);
  }
}
