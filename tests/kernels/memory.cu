// Memory, synchronisation and tensor-core instruction forms. For compiling, not for launching.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
typedef unsigned u32;
typedef unsigned long long u64;
namespace wmma = nvcuda::wmma;
__device__ __forceinline__ u32 smem(const void *p) { return __cvta_generic_to_shared(p); }

__constant__ float weights[64];
__device__ u32 counter;

template <class V> __global__ void memory_spaces(V *global, V **anywhere, int k) {
  __shared__ V shared[128];
  V local[16];
  for (int i = 0; i < 16; i++) local[i] = __ldg(global + T * i);
  shared[T] = local[k & 15];
  __syncthreads();
  __stcg(global + T, shared[k]);
  *anywhere[T] = __ldcv(global + k);
  __stwt(global + T + 128, *anywhere[k]);
}
template __global__ void memory_spaces(char *, char **, int);
template __global__ void memory_spaces(unsigned short *, unsigned short **, int);
template __global__ void memory_spaces(float *, float **, int);
template __global__ void memory_spaces(double *, double **, int);
template __global__ void memory_spaces(int4 *, int4 **, int);

KERNEL memory_constant(float *out, int k) { out[T] = weights[T & 63] * weights[k] + weights[3] + atomicInc(&counter, 99); }

KERNEL memory_atomics(int *i, u64 *w, double *d, half2 *h, __nv_bfloat16 *b, float4 *v, int **anywhere) {
  __shared__ int s[64];
  __shared__ u64 wide[64];
  __shared__ float f[64];
  i[T] = atomicMin(i + 64, T) + atomicExch(s + T, 1) + atomicCAS(s + i[T], 2, 3) + atomicXor_system(i + 65, T);
  w[T] = atomicMax(w + 64, w[T]) + atomicAdd(wide + (T & 7), 5ull) + atomicOr_block(*anywhere, 4);
  d[T] = atomicAdd(d + 64, 1.0) + atomicAdd(f + (T & 3), 2.0f);
  atomicAdd(h + T, h[64]);
  atomicAdd(b + T, b[64]);
  atomicAdd(v + T, v[64]);
  atomicAnd(i + T, 6);
  atomicAdd(s, 1);
}

KERNEL memory_fences(volatile int *p, const char *far) {
  p[T] = 1;
  __threadfence_block();
  p[T + 32] = p[0];
  __threadfence();
  asm volatile("prefetch.global.L2 [%0]; bar.arrive 1, 64; bar.sync 2, 128;" :: "l"(far + T) : "memory");
  p[T + 64] = __isShared(far) + __isLocal(far);
  __threadfence_system();
  if (p[1] == 7) __trap();
}

KERNEL memory_grid(int *p) {
  auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
  if (p[T] > 0) p[T] = cooperative_groups::coalesced_threads().shfl(p[T], 0);
  cooperative_groups::this_grid().sync();
  p[T] += tile.shfl_xor(p[T ^ 1], 2);
}

KERNEL memory_surface(cudaSurfaceObject_t s, cudaTextureObject_t t, float4 *out) {
  surf2Dwrite(surf2Dread<float4>(s, T * 16, 1), s, T * 16, 2);
  out[T] = tex3DLod<float4>(t, T, 1, 2, 0.5f);
  out[T + 32] = tex2Dgather<float4>(t, T, 3, 1);
  out[T + 64] = tex2DGrad<float4>(t, T, 3, {1, 0}, {0, 1});
}

KERNEL memory_bulk(float *global, const void *map, int x) {
  __shared__ __align__(128) float s[1024];
  __shared__ u64 bar[4];
  u32 barrier = smem(bar + (x & 3)), own = smem(bar + T % 4);
  asm volatile("mbarrier.init.shared.b64 [%0], 32; mbarrier.arrive.shared.b64 _, [%0];" :: "r"(own) : "memory");
  if (T == 0) asm volatile(
      "prefetch.tensormap [%3]; mbarrier.expect_tx.shared.b64 [%0], 512;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], 512, [%0];"
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%3, {%4, %4, %4}], [%1];"
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%2], [%1], 256;"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
      :: "r"(barrier), "r"(smem(s)), "l"(global), "l"(map), "r"(x) : "memory");
  asm volatile("cp.async.ca.shared.global [%1], [%2], 4; cp.async.mbarrier.arrive.shared.b64 [%0];"
               "{.reg .pred p; spin: mbarrier.try_wait.parity.shared.b64 p, [%0], 1; @!p bra spin;}"
               "mbarrier.inval.shared.b64 [%0]; griddepcontrol.launch_dependents; griddepcontrol.wait;"
               :: "r"(own), "r"(smem(s + T)), "l"(global + T) : "memory");
  global[T] = s[T];
}

KERNEL memory_matrices(uint4 *out) {
  __shared__ uint4 s[64];
  uint4 v = out[T];
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};"
               "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%4];"
               "movmatrix.sync.aligned.m8n8.trans.b16 %2, %3;"
               : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w) : "r"(smem(s + T)) : "memory");
  out[T] = v;
}

template <class In, class Stored, class Out, int M, int K> __global__ void memory_mma(const Stored *in, Out *out, int n) {
  wmma::fragment<wmma::matrix_a, M, M, K, In, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, M, M, K, In, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, M, M, K, Out> c;
  wmma::fill_fragment(c, Out(0));
  for (int i = 0; i < n; i += K) {
    wmma::load_matrix_sync(a, in + i, n);
    wmma::load_matrix_sync(b, in + i + M * n, n);
    wmma::mma_sync(c, a, b, c);
  }
  wmma::store_matrix_sync(out, c, M, wmma::mem_row_major);
}
template __global__ void memory_mma<half, half, half, 16, 16>(const half *, half *, int);
template __global__ void memory_mma<half, half, float, 16, 16>(const half *, float *, int);
template __global__ void memory_mma<__nv_bfloat16, __nv_bfloat16, float, 16, 16>(const __nv_bfloat16 *, float *, int);
template __global__ void memory_mma<wmma::precision::tf32, float, float, 16, 8>(const float *, float *, int);
template __global__ void memory_mma<signed char, signed char, int, 16, 16>(const signed char *, int *, int);
template __global__ void memory_mma<double, double, double, 8, 4>(const double *, double *, int);
