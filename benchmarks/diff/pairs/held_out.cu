// Pairs that were written after diff's rules, and never used to tune them.
#include <cuda_fp16.h>

// A Runge-Kutta step for 16 coupled oscillators. The slow build asks for six resident blocks.
extern "C" __global__ void __launch_bounds__(256, SLOW ? 6 : 2) runge_kutta(const float* in, float* out, int n) {
  const int t = blockIdx.x * 256 + threadIdx.x;
  float y[16], stage[16], sum[16], slope[16];
#pragma unroll
  for (int j = 0; j < 16; j++) y[j] = in[j * 256 + threadIdx.x];
  for (int step = 0; step < n; step++) {
#pragma unroll
    for (int j = 0; j < 16; j++) stage[j] = y[j], sum[j] = 0;
#pragma unroll 1
    for (int k = 0; k < 4; k++) {
#pragma unroll
      for (int j = 0; j < 16; j++) slope[j] = (stage[(j + 1) % 16] - stage[(j + 14) % 16]) * stage[(j + 15) % 16] - stage[j];
#pragma unroll
      for (int j = 0; j < 16; j++) sum[j] += (k % 3 ? 2 : 1) * slope[j], stage[j] = y[j] + 0.005f * slope[j];
    }
#pragma unroll
    for (int j = 0; j < 16; j++) y[j] += 0.0017f * sum[j];
  }
  float total = 0;
#pragma unroll
  for (int j = 0; j < 16; j++) total += y[j];
  out[t] = total;
}

// A binary search. The slow build reserves shared memory for a cache that it barely uses.
extern "C" __global__ void binary_search(const float* in, float* out, int n, int levels) {
  __shared__ float top[SLOW ? 10240 : 256];
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  top[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  const float key = top[(threadIdx.x * 7) % 64];
  unsigned at = blockIdx.x;
  for (int k = 0; k < n * levels; k++) at = (2 * at + (in[at * 32] < key)) % 16384;
  out[t] = at;
}

// Option prices over a range of maturities, with the accurate or the fast functions.
#define PICK(accurate, fast) (SLOW ? accurate : fast)

extern "C" __global__ void option_prices(const float* in, float* out, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  const float spot = 1 + in[t];
  float sum = 0;
  for (int k = 1; k <= n; k++) {
    const float years = 0.01f * k, strike = 1 + years;
    const float moneyness = PICK(logf(spot / strike), __logf(__fdividef(spot, strike))) + 0.06f * years;
    const float d = PICK(moneyness / (0.3f * sqrtf(years)), moneyness * rsqrtf(0.09f * years));
    sum += PICK(spot / (1 + expf(-1.7f * d)), __fdividef(spot, 1 + __expf(-1.7f * d)));
  }
  out[t] = sum;
}

// Rotation by an angle that the slow build works out with a double pi.
extern "C" __global__ void phase_sum(const float* in, float* out, int n) {
  __shared__ float frequency[256];
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  frequency[threadIdx.x] = in[t];
  __syncthreads();
  float sum = 0;
  for (int pass = 0; pass < n; pass++)
    for (int j = 0; j < 256; j++) {
#if SLOW
      sum += __cosf(2 * 3.141592653589793 * frequency[j] * (pass + threadIdx.x));
#else
      sum += __cosf(2 * 3.1415927f * frequency[j] * (pass + threadIdx.x));
#endif
    }
  out[t] = sum;
}

// Diffusion in shared memory. The slow build tests each neighbour, where the fast one has a border.
extern "C" __global__ void diffusion(const float* in, float* out, int n, int cells) {
  __shared__ float line[2][256 + 8];
  const int t = threadIdx.x;
  for (int i = t; i < 2 * 264; i += 256) line[i / 264][i % 264] = 0;
  __syncthreads();
  line[0][t + 4] = in[blockIdx.x * 256 + t];
  for (int step = 0; step < n; step++) {
    __syncthreads();
    float sum = 0;
#pragma unroll
    for (int j = -4; j <= 4; j++)
      if (!SLOW || (t + j + step >= 0 && t + j + step < cells)) sum += line[step & 1][t + 4 + j];
    line[~step & 1][t + 4] = sum * 0.11f;
  }
  out[blockIdx.x * 256 + t] = line[n & 1][t + 4];
}

// A walk over a matrix. The slow build divides to find each row and column, where the fast one counts.
extern "C" __global__ void flat_index(const float* in, float* out, int n, int width) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  float re = in[t], im = 0;
  int row = 0, column = threadIdx.x % width;
  for (int i = 0; i < n; i++) {
    if (SLOW)
      row = (i + threadIdx.x % width) / width, column = (i + threadIdx.x % width) % width;
    const float c = __int_as_float(0x3f000000 + column), s = __int_as_float(0x3f000000 + row), old = re;
    re = re * c - im * s + 1, im = old * s + im * c;
    if (!SLOW && ++column == width) column = 0, row++;
  }
  out[t] = re + im;
}

// A walk over a tree with a stack of 32 entries, which the fast build packs into two words.
extern "C" __global__ void tree_stack(const unsigned* in, unsigned* out, int n) {
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned x = in[blockIdx.x], depth = 0, sum = t;
#if SLOW
  unsigned stack[32] = {};
#else
  unsigned long long stack = 0;
#endif
  for (int k = 0; k < n; k++) {
    x = x * 69069u + 1;
    const unsigned child = (x + t) >> 30, below = depth;
    depth = (depth + (x >> 16 & 2) - 1) & 31;
#if SLOW
    stack[below] = child;
    sum += stack[depth];
#else
    stack = (stack & ~(3ull << 2 * below)) | (unsigned long long)child << 2 * below;
    sum += stack >> 2 * depth & 3;
#endif
  }
  out[t] = sum;
}

// Weighted sums of cached rows of eight halves. The slow build cannot know that a row is aligned.
struct alignas(SLOW ? 2 : 16) Halves { __half value[8]; };

extern "C" __global__ void embedding_sum(const Halves* in, float* out, int n) {
  __half2 sums[4] = {};
  for (int i = 0; i < n; i++) {
    const Halves row = in[(i * 256 + threadIdx.x) & 2047];
#pragma unroll
    for (int j = 0; j < 4; j++) sums[j] = __hfma2(sums[j], sums[3 - j], __half2(row.value[2 * j], row.value[2 * j + 1]));
  }
  const __half2 total = sums[0] + sums[1] + sums[2] + sums[3];
  out[blockIdx.x * blockDim.x + threadIdx.x] = __low2float(total) + __high2float(total);
}
