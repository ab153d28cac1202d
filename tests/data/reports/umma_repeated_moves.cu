// For sm_100a. ptxas rebuilds the upper words of eight descriptors on every trip.
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
extern "C" __global__ void __launch_bounds__(32) issue(uint32_t tmem, uint32_t bar, int n) {
  extern __shared__ __align__(1024) char smem[];
  uint32_t base = __cvta_generic_to_shared(smem) >> 4;
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    uint32_t lo = base + (i & 3) * 2048, lead;
    asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0,1,0,p;}" : "=r"(lead));
    if (lead) {
#pragma unroll
      for (int k = 0; k < 4; k++) {
        uint64_t a = 0x40004040ull << 32 | (lo + 2 * k), b = 0x40004040ull << 32 | (lo + 1024 + 2 * k);
        asm volatile("{.reg .pred p; setp.ne.b32 p,%4,0; tcgen05.mma.cta_group::1.kind::f16 [%0],%1,%2,%3,p;}" ::"r"(tmem), "l"(a), "l"(b), "r"(0x8200010), "r"(i | k) : "memory");
      }
      asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(bar) : "memory");
    }
  }
}
