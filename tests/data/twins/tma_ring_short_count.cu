// The expected bytes count the weights and leave out their scales, so a phase can complete while one of its
// two copies is in flight.
using u64 = unsigned long long;
struct alignas(64) TensorMap { u64 opaque[16]; };
__device__ __forceinline__ unsigned smem(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }
__device__ __forceinline__ void mbar_init(u64* bar, int count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(smem(bar)), "r"(count) : "memory");
}
__device__ __forceinline__ void mbar_arrive(u64* bar) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(smem(bar)) : "memory");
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
__device__ __forceinline__ void tma_load(void* to, const TensorMap& map, int x, int y, u64* bar) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%3}], [%4];"
               ::"r"(smem(to)), "l"(&map), "r"(x), "r"(y), "r"(smem(bar)) : "memory");
}

constexpr int STAGES = 3, GROUP = 32;

extern "C" __global__ void __launch_bounds__(128)
int8_gemv(const __grid_constant__ TensorMap weights, const __grid_constant__ TensorMap scales,
          const float* __restrict__ x, float* __restrict__ y, int k) {
  __shared__ __align__(128) signed char ws[STAGES][GROUP][128];
  __shared__ __align__(128) float ss[STAGES][128];
  __shared__ u64 full[STAGES], empty[STAGES];
  const int t = threadIdx.x, steps = k / GROUP;
  auto request = [&](int step) {
    const int stage = step % STAGES;
#if BUG
    mbar_expect(&full[stage], sizeof ws[0]);  // here
#else
    mbar_expect(&full[stage], sizeof ws[0] + sizeof ss[0]);
#endif
    tma_load(ws[stage], weights, blockIdx.x * 128, step * GROUP, &full[stage]);  // here
    tma_load(ss[stage], scales, blockIdx.x * 128, step, &full[stage]);  // here
  };
  if (t == 0) {
    for (int s = 0; s < STAGES; s++) mbar_init(&full[s], 1), mbar_init(&empty[s], 128);
    fence_proxy();
    for (int s = 0; s < STAGES && s < steps; s++) request(s);
  }
  __syncthreads();
  float sum = 0;
  for (int step = 0; step < steps; step++) {
    const int stage = step % STAGES, last = step - 1;
    mbar_wait(&full[stage], step / STAGES & 1);  // here
    float group = 0;
#pragma unroll 8
    for (int i = 0; i < GROUP; i++) group += ws[stage][i][t] * x[step * GROUP + i];  // here
    sum += group * ss[stage][t];  // here
    fence_proxy();
    mbar_arrive(&empty[stage]);
    if (t == 0 && last >= 0 && last + STAGES < steps) {
      mbar_wait(&empty[last % STAGES], last / STAGES & 1);
      request(last + STAGES);
    }
  }
  y[blockIdx.x * 128 + t] = sum;
}
