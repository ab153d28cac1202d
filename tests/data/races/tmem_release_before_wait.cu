// Like:   https://github.com/hao-ai-lab/FastVideo/pull/1819, row 11
// Build:  nvcc -cubin -lineinfo -arch=sm_100a -DBUG=0 tmem_release_before_wait.cu -o good.cubin; the same with -DBUG=1 -o
//         bad.cubin (nvcc 13.0)
// Run:    subptx check bad.cubin good.cubin
// Right:  Flag bad only: SYNCS.ARRIVE waits on nothing while LDTM still holds scoreboard 0. In good, a NOP waits for it first.
#include <cstdint>
extern "C" __global__ void __launch_bounds__(128) drain(uint32_t tmem, uint4* out, int n) {
  __shared__ uint64_t full, empty;
  uint32_t f = __cvta_generic_to_shared(&full), e = __cvta_generic_to_shared(&empty);
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    asm volatile("{.reg .pred p; W: mbarrier.try_wait.parity.shared::cta.b64 p,[%0],%1; @!p bra W;}" ::"r"(f), "r"(i & 1) : "memory");
    asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
    uint4 v;
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x4.b32 {%0,%1,%2,%3},[%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(tmem) : "memory");
#if !BUG
    asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
#endif
    asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
    asm volatile("mbarrier.arrive.shared::cta.b64 _,[%0];" ::"r"(e) : "memory");  // the MMA warp may now overwrite the tile
    out[i * 128 + threadIdx.x] = v;
  }
}
