// Like:   https://github.com/IST-DASLab/marlin/issues/44
// Build:  nvcc -cubin -lineinfo -arch=sm_90a odd_descriptor.cu -o bad.cubin (nvcc 13.0)
// Run:    subptx check bad.cubin
// Right:  Exit 1. ptxas emits an LDGSTS with desc[UR1]: the register is odd, and nothing writes it. An H100 traps on it.
extern "C" __global__ void stage(const uint2* in, unsigned* out, int bytes) {
  __shared__ uint2 tile[256];
  __shared__ unsigned long long ready;
  unsigned long long policy;
  unsigned slot = __cvta_generic_to_shared(tile + threadIdx.x), bar = __cvta_generic_to_shared(&ready);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(bar), "r"(blockDim.x) : "memory");
  __syncthreads();
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 0.5;" : "=l"(policy));
  asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], 8, %2, %3; cp.async.wait_all;"
               ::"r"(slot), "l"(in + threadIdx.x), "r"(bytes), "l"(policy) : "memory");
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x ^ 1].x;
}
