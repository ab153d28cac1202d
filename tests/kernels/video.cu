// PTX's video instructions, and products of 16-bit halves. Maxwell and Pascal have instructions for these.
#define KERNEL(name, code)                                                              \
  extern "C" __global__ void name(const int* in, int* out) {                            \
    int a = in[threadIdx.x], b = in[threadIdx.x + 64], c = in[threadIdx.x + 128], d;    \
    asm(code : "=r"(d) : "r"(a), "r"(b), "r"(c));                                       \
    out[threadIdx.x] = d;                                                               \
  }

KERNEL(video_add, "vadd.s32.s32.u32.sat.add %0, %1.h1, %2.b2, %3;")
KERNEL(video_merge, "vsub.u32.u32.u32 %0.h1, %1.b0, %2.h0, %3;")
KERNEL(video_difference, "vabsdiff.s32.s32.s32.max %0, %1.h0, %2, %3;")
KERNEL(video_least, "vmin.s32.s32.s32.sat.min %0, %1.b3, %2.b1, %3;")
KERNEL(video_left, "vshl.u32.u32.u32.clamp.add %0, %1.h1, %2.b0, %3;")
KERNEL(video_right, "vshr.s32.s32.u32.wrap.add %0, %1, %2.h1, %3;")
KERNEL(video_product, "vmad.s32.s32.s32.sat.shr15 %0, %1.h1, %2.h0, -%3;")
KERNEL(video_compare, "vset.s32.u32.lt.add %0, %1.b1, %2.h1, %3;")
KERNEL(video_bytes, "vabsdiff4.u32.u32.u32.add %0, %1, %2, %3;")
KERNEL(video_pairs, "vadd2.s32.s32.s32.sat %0, %1, %2, %3;")
KERNEL(video_halves, "{ .reg .s16 p, q, r, s; mov.b32 {p, q}, %1; mov.b32 {r, s}, %2;"
                     "mad.wide.s16 %0, q, r, %3; mad.wide.s16 %0, p, s, %0; }")
