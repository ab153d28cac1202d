// C = A B^T with FP16 inputs and FP32 output, on mma.sync. Tiles are 128x128x32, double-buffered with cp.async;
// each of eight warps computes 64x32.
constexpr int TILE = 128, DEPTH = 32, PITCH = DEPTH + 8;
using Half = unsigned short;

__device__ __forceinline__ unsigned shared_address(const void* p) { return __cvta_generic_to_shared(p); }

__device__ __forceinline__ void fetch(Half (&tile)[TILE][PITCH], const Half* from, int k) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int row = half * 64 + threadIdx.x / 4, col = threadIdx.x % 4 * 8;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"(shared_address(&tile[row][col])), "l"(from + (size_t)row * k + col) : "memory");
  }
}

__device__ __forceinline__ void load_matrices(unsigned (&r)[4], const Half* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

__device__ __forceinline__ void mma(float (&d)[4], const unsigned (&a)[4], const unsigned* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

extern "C" __global__ void __launch_bounds__(256, 2)
hgemm_mma(const Half* __restrict__ a, const Half* __restrict__ b, float* __restrict__ c, int n, int k) {
  __shared__ __align__(16) Half sa[2][TILE][PITCH], sb[2][TILE][PITCH];
  const int lane = threadIdx.x % 32, top = threadIdx.x / 128 * 64, left = threadIdx.x / 32 % 4 * 32;
  a += (size_t)blockIdx.y * TILE * k;
  b += (size_t)blockIdx.x * TILE * k;
  float acc[4][4][4] = {};
  fetch(sa[0], a, k), fetch(sb[0], b, k);
  for (int k0 = 0, side = 0; k0 < k; k0 += DEPTH, side ^= 1) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    if (k0 + DEPTH < k) fetch(sa[side ^ 1], a + k0 + DEPTH, k), fetch(sb[side ^ 1], b + k0 + DEPTH, k);
#pragma unroll
    for (int s = 0; s < DEPTH; s += 16) {
      unsigned fa[4][4], fb[2][4];
#pragma unroll
      for (int i = 0; i < 4; i++) load_matrices(fa[i], &sa[side][top + i * 16 + lane % 16][s + lane / 16 * 8]);
#pragma unroll
      for (int j = 0; j < 2; j++)
        load_matrices(fb[j], &sb[side][left + j * 16 + lane / 16 * 8 + lane % 8][s + lane / 8 % 2 * 8]);
#pragma unroll
      for (int i = 0; i < 4; i++)
#pragma unroll
        for (int j = 0; j < 4; j++) mma(acc[i][j], fa[i], &fb[j / 2][j % 2 * 2]);
    }
  }
  c += (size_t)(blockIdx.y * TILE + top + lane / 4) * n + blockIdx.x * TILE + left + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < 8; i++)
#pragma unroll
    for (int j = 0; j < 4; j++)
      *(float2*)&c[(size_t)i * 8 * n + j * 8] = make_float2(acc[i / 2][j][i % 2 * 2], acc[i / 2][j][i % 2 * 2 + 1]);
}
