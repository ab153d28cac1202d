// The 16-byte path is chosen by the base pointers and the width. It overlooks the pitch, which leaves every
// other row of the input aligned to only 8 bytes.
#include <cuda_fp16.h>
using u64 = unsigned long long;

extern "C" __global__ void __launch_bounds__(64)
bias_relu(const __half* __restrict__ x, const __half* __restrict__ bias, __half* __restrict__ y, int width, int pitch) {
  const __half* from = x + blockIdx.x * pitch;
  __half* to = y + blockIdx.x * width;
#if BUG
  const bool packed = ((u64)x | (u64)bias | (u64)y) % 16 == 0 && width % 8 == 0;
#else
  const bool packed = ((u64)from | (u64)bias | (u64)to) % 16 == 0 && width % 8 == 0;
#endif
  if (packed) {
    for (int i = threadIdx.x; i < width / 8; i += 64) {
      const uint4 v = ((const uint4*)from)[i];  // here
      const uint4 b = ((const uint4*)bias)[i];
      auto apply = [](unsigned p, unsigned q) {
        const __half2 r = __hmax2(__hadd2(*(__half2*)&p, *(__half2*)&q), __float2half2_rn(0.0f));
        return *(const unsigned*)&r;
      };
      ((uint4*)to)[i] = make_uint4(apply(v.x, b.x), apply(v.y, b.y), apply(v.z, b.z), apply(v.w, b.w));
    }
  } else {
    for (int i = threadIdx.x; i < width; i += 64) to[i] = __hmax(__hadd(from[i], bias[i]), __float2half(0.0f));
  }
}
