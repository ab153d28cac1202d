// Like:   https://github.com/deepseek-ai/DeepEP/pull/642
// Build:  nvcc -cubin -lineinfo -arch=sm_90a -DBUG=0 lds_in_flight_at_release.cu -o good.cubin; the same with -DBUG=1 -o
//         bad.cubin (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin
// Right:  Flag bad only: the arrive that lets TMA refill the tile issues with no proxy fence, while LDS.128 still holds
//         scoreboard 0.
#include <cstdint>
#define WAIT(bar, phase) asm volatile("{.reg .pred p; W: mbarrier.try_wait.parity.shared::cta.b64 p,[%0],%1; @!p bra W;}" ::"r"(bar), "r"(phase) : "memory")
extern "C" __global__ void __launch_bounds__(160) sum_tiles(const float4* in, float* out, int n) {
  __shared__ __align__(128) float4 tile[128];
  __shared__ uint64_t bars[2];
  uint32_t full = __cvta_generic_to_shared(bars), empty = full + 8, dst = __cvta_generic_to_shared(tile);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0],1; mbarrier.init.shared::cta.b64 [%1],128; fence.proxy.async.shared::cta;" ::"r"(full), "r"(empty) : "memory");
  __syncthreads();
  if (threadIdx.x == 128) {
#pragma unroll 1
    for (int i = 0; i < n; i++) {
      WAIT(empty, ~i & 1);
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _,[%0],2048;" ::"r"(full) : "memory");
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0],[%1],2048,[%2];" ::"r"(dst), "l"(in + i * 128), "r"(full) : "memory");
    }
  } else if (threadIdx.x < 128) {
    float s = 0;
#pragma unroll 1
    for (int i = 0; i < n; i++) {
      WAIT(full, i & 1);
      float4 v = tile[threadIdx.x];
#if !BUG
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
      asm volatile("mbarrier.arrive.shared::cta.b64 _,[%0];" ::"r"(empty) : "memory");
      s += v.x * v.y + v.z * v.w;
    }
    out[threadIdx.x] = s;
  }
}
