// One small kernel for each kind of arithmetic, to bring many instruction forms into the corpus.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef __nv_bfloat16 bf16;
typedef __nv_bfloat162 bf162;

// `k` is a parameter, so that forms with constant and uniform operands appear too.
#define MAP(name, In, Out, ...)                                         \
  extern "C" __global__ void name(const In *in, Out *out, In k) {       \
    In a = in[threadIdx.x], b = in[threadIdx.x + 64], c = in[threadIdx.x + 128]; \
    (void)b, (void)c;                                                   \
    out[threadIdx.x] = __VA_ARGS__;                                     \
  }

MAP(f32_rounding, float, float, __fmaf_rz(a, b, c) + __fmul_ru(a, k) * __fadd_rd(b, -c) + __saturatef(a * b))
MAP(f32_compare, float, float, (a < b && !(c >= k) ? fmaxf(a, -b) : fminf(fabsf(c), 2.5f)) + (float)(a != c) + isnan(b))
MAP(f32_fast, float, float, __sinf(a) + __cosf(b) * __expf(c) + __log2f(k * a) + rsqrtf(b) + __fdividef(a, c))
MAP(f32_trig, float, float, sinf(a) + atan2f(b, c))
MAP(f32_power, float, float, powf(a, b) + log1pf(c) + cbrtf(k))
MAP(f32_special, float, float, erff(a) + tanhf(b) + lgammaf(c) + fmodf(a, k))
MAP(f32_round, float, float, floorf(a) + ceilf(b) + truncf(c) + rintf(k) + roundf(a * b) + copysignf(a, c))
MAP(f32_to_int, float, i64, __float2int_rd(a) + __float2uint_ru(b) + __float2ll_rn(c) + (u64)k + (short)a + (unsigned char)b)
MAP(f64_basic, double, double, fma(a, b, -c) * k + __dadd_rz(a, 0.1) + fmin(fabs(b), c) + (a < k) + __dmul_rd(b, 3.0))
MAP(f64_divide, double, double, a / b + sqrt(c) + rsqrt(k))
MAP(f64_math, double, double, exp(a) + log(b) + cos(c) + floor(k))
MAP(f64_convert, double, float, (float)a + __double2int_rn(b) + __double2ull_rz(c) + __half2float(__double2half(k)))
MAP(i32_bits, u32, u32, __brev(a) + __clz(b) + __popc(c) + __ffs(k) + __byte_perm(a, b, c) + __funnelshift_l(a, b, c) + (a & ~b | c) + __fns(a, b, c))
MAP(i32_multiply, int, int, a * b + __mulhi(b, c) + __umulhi(a, k) + __mul24(a, c) + a * 12345 + (b << 3) + abs(c) + __sad(a, b, c))
MAP(i32_divide, int, int, a / b + c % k + (u32)a / 7 + (u32)b % (u32)c)
MAP(i32_minmax, int, int, min(a, b) + max((u32)c, (u32)k) + __vimax3_s32(a, b, c) + __viaddmin_s32_relu(a, b, k) + __vimin3_u16x2(a, c, k))
MAP(i32_simd, u32, u32, __vadd2(a, b) + __vabsdiffu4(b, c) + __vsadu4(a, k) + __vmaxs2(a, c) + __vcmpgtu4(b, k) + __vaddss4(a, c))
MAP(i32_dot, int, int, __dp4a(a, b, c) + __dp2a_lo(a, k, b) + __dp4a((u32)a, (u32)c, 3u) + __dp2a_hi((u32)b, (u32)c, 1u))
MAP(i32_to_float, int, double, __int2float_rz(a) + __uint2float_ru(b) + (double)c + (float)(short)k + (float)(signed char)(a >> 8))
MAP(i64_basic, i64, i64, a * b + (c >> (k & 63)) + ((u64)a << (b & 63)) + __mul64hi(a, c) + min(b, k) + (a < c) + __popcll(b) - __clzll(c))
MAP(i64_divide, i64, double, (double)(a / b) + (float)((u64)c % (u64)k))
MAP(i16_basic, short, short, (short)(a * b) / (c | 1) + (a < k ? b >> 2 : abs(c)))
MAP(i8_basic, signed char, signed char, a * b + max(c, k))
MAP(f16_pair, half2, half2, __hfma2_relu(a, b, c) + __hmul2_sat(a, k) + __hmax2(__habs2(b), -c) + __hgt2(a, b) + __lowhigh2highlow(c) * __float2half2_rn(1.5f))
MAP(f16_single, half, half, __hlt(a, b) ? hexp(a) + hsqrt(c) : __hfma(a, k, hrint(b)) + __int2half_rn(__half2int_rz(c)) + a / b)
MAP(bf16_pair, bf162, bf162, __hfma2(a, b, c) + __hmin2(a, k) * __hle2(b, c) + h2exp2(a) - __high2bfloat162(c))
MAP(bf16_single, bf16, float, __bfloat162float(__hge(a, k) ? a * b : __hmax_nan(b, c)) + __bfloat162int_rn(c))
MAP(warp_exchange, int, int, __shfl_up_sync(~0u, a, 1) + __shfl_down_sync(~0u, b, k, 16) + __any_sync(~0u, c) + __all_sync(~0u, a > b) + __activemask())
MAP(warp_reduce, u32, u32, __reduce_min_sync(~0u, (int)a) + __reduce_xor_sync(~0u, b) + __reduce_or_sync(k, c) + __match_any_sync(~0u, (u64)a * b))
MAP(block_vote, int, int, __syncthreads_count(a > b) + __syncthreads_or(c) + __syncthreads_and(k < a))
MAP(special_registers, int, i64, clock64() + clock() + blockIdx.y * gridDim.z + threadIdx.z * blockDim.y + (__nanosleep(a), k))
