// Each kernel here has one timed loop. benchmarks/model/loop_times.py launches it with the block size in its bounds.
// In each file every third kernel is set aside: its times play no part in making the model.
using u32 = unsigned;
using u64 = unsigned long long;

#ifndef PREFIX
#define PREFIX
#endif
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define KERNEL(name, threads)                                        \
  extern "C" __global__ void __launch_bounds__(threads) JOIN(PREFIX, name)( \
      const float* __restrict__ in, float* __restrict__ out, u32* __restrict__ clocks, int trips)
#define INLINE __device__ __forceinline__
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)
#define T int(threadIdx.x)
#define LANE (T % 32)

// Each warp records its SM, and the clock before and after the loop.
INLINE void stamp(u32* clocks, int column) {
  u32 now, sm;
  asm volatile("mov.u32 %0, %%clock; mov.u32 %1, %%smid;" : "=r"(now), "=r"(sm)::"memory");
  u32* row = clocks + (blockIdx.x * blockDim.x + T) / 32 * 3;
  row[column] = now;
  row[2] = sm;
}
#define LOOP                        \
  __syncthreads();                  \
  stamp(clocks, 0);                 \
  _Pragma("unroll 1") for (int trip = 0; trip < trips; trip++)
#define DONE(...) stamp(clocks, 1), keep(out, __VA_ARGS__)

// The input holds random floats from 0.5 to 1.5; an integer starts as a hash of one.
template <class V> INLINE V input(const float* in, int i) { return V(in[i]); }
template <> INLINE u32 input<u32>(const float* in, int i) { u32 h = __float_as_uint(in[i]) * 0x9e3779b1u; return h ^ h >> 15; }
template <> INLINE u64 input<u64>(const float* in, int i) { return u64(input<u32>(in, i)) << 32 | input<u32>(in, i + 1); }
template <class V, int N> INLINE void fill(V (&v)[N], const float* in, int seed = 0) {
  EACH(i, N) v[i] = input<V>(in, T + (i + 67 * seed) * 128);
}
template <class V, int N> INLINE void share(V (&v)[N], const float* in) {
  for (int i = T; i < N; i += blockDim.x) v[i] = input<V>(in, i);
}
template <class V> INLINE float total(const V& v) { return float(v); }
template <class V, int N> INLINE float total(const V (&v)[N]) {
  float sum = 0;
  EACH(i, N) sum += total(v[i]);
  return sum;
}
template <class... V> INLINE void keep(float* out, const V&... v) { out[T] = (total(v) + ...); }
INLINE u32 rotl(u32 x, int n) { return __funnelshift_l(x, x, n); }
INLINE u32 address(const void* p) { return __cvta_generic_to_shared(p); }
