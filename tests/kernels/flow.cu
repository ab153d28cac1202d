// Control flow that leaves code addresses outside the branches. Every kernel can be launched with one
// block of 64 threads, `in` holding 256 integers and `out` room for 64.
#ifndef __CUDACC_RTC__
#include <cstdio>
#endif
#define KERNEL extern "C" __global__ void
#define T threadIdx.x

KERNEL flow_switch(const int *in, int *out) {
  int x = in[T];
  for (int i = 1; i < 4 + (in[0] & 1); i++) switch (in[T + 32 * i] & 15) {
    case 0: x = __brev(x); break;            case 1: x = __popc(x) * 77; break;
    case 2: x += in[x & 255]; break;         case 3: x = x / (i + 2); break;
    case 4: x = __clz(x) - x; break;         case 5: x = x * x + 1; break;
    case 6: out[T] = x; x ^= 9; break;       case 7: x = __float2int_rn(x * 0.3f); break;
    case 8: x = __mulhi(x, 991); break;      case 9: x -= in[i]; break;
    case 10: x = max(x, 7) << 3; break;      case 11: x = __byte_perm(x, i, 0x1042); break;
  }
  out[T] = x;
}

// A jump table whatever the compiler would choose.
KERNEL flow_table(const int *in, int *out) {
  int x = in[T];
  asm volatile("{ ways: .branchtargets w0, w1, w2, w3; brx.idx %1, ways;"
               "w0: add.s32 %0, %0, 5; bra done; w1: brev.b32 %0, %0; bra done;"
               "w2: mul.lo.s32 %0, %0, %0; bra done; w3: popc.b32 %0, %0; done: }"
               : "+r"(x) : "r"(in[T + 64] & 3));
  out[T] = x;
}

__device__ __noinline__ int mix(int x) { return (x ^ (x >> 7)) * 31; }
__device__ __noinline__ int mix_twice(int x) { return mix(x) + mix(x + 1); }
__device__ __noinline__ int fold(int x) { return __popc(x) - x; }
__device__ __noinline__ int descend(int x, int depth) { return depth ? descend(x * 3, depth - 1) ^ descend(x + 1, depth / 2) : x; }
__device__ int (*mixers[2])(int) = {mix, fold};

KERNEL flow_call(const int *in, int *out) { out[T] = in[T] & 1 ? mix_twice(in[T]) : fold(in[T + 64]); }
KERNEL flow_pointer(const int *in, int *out) { out[T] = mixers[in[T + 64] & 1](in[T]); }
KERNEL flow_chosen(const int *in, int *out) {
  int (*chosen)(int) = in[T + 64] & 1 ? mix_twice : fold;
  asm("" : "+l"(chosen));
  out[T] = chosen(in[T]);
}
KERNEL flow_recursion(const int *in, int *out) { out[T] = descend(in[T], in[T + 64] & 3); }

// Division and square roots call slow paths that the compiler adds.
KERNEL flow_slow_paths(const int *in, int *out) {
  float x = __int_as_float(in[T]), y = __int_as_float(in[T + 64] >> (T & 15));
  long long wide = (long long)in[T] * in[T + 128];
  out[T] = __float_as_int(sqrtf(fabsf(x)) / y) ^ wide % (in[T + 64] | 1) ^ __double2hiint(1.0 / y);
}

KERNEL flow_printf(const int *in, int *out) {
  if (T == 3 && in[T] % 2 == in[T] % 4) printf("lane %u holds %d\n", T, in[T]);
  out[T] = in[T] + 1;
}

// Warp operations under divergence get slow paths and metadata of their own.
KERNEL flow_divergent(const int *in, int *out) {
  int x = in[T];
  for (int i = 0; i < (in[T + 64] & 3); i++) x = x * 5 + in[x & 127];
  unsigned even = __ballot_sync(~0u, x % 2 == 0);
  if (x % 2 == 0) x += __shfl_sync(even, x, __ffs(even) - 1) + __reduce_add_sync(even, x);
  __syncwarp();
  out[T] = x + __match_any_sync(~0u, x & 3);
}
