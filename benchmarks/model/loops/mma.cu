#include "loop.cuh"

#define MMA(name, V, kind, form)                                                             \
  INLINE void name(V* d, const u32* a, const u32* b) {                                       \
    asm("mma.sync.aligned." form " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"    \
        : kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3])                                     \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                 \
  }
MMA(f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
MMA(bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
MMA(tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
MMA(s8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")

INLINE void matrices(u32* r, const u32* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address(row)));
}
INLINE u32 pack(float low, float high) {
  u32 both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

KERNEL(mma_chain, 128) {
  u32 a[4], b[2];
  float d[4] = {};
  fill(a, in), fill(b, in, 1);
  LOOP EACH(k, 4) f16(d, a, b);
  DONE(d);
}

template <int M, int N, class V, class Mma>
INLINE void tile_product(const float* in, float* out, u32* clocks, int trips, Mma mma) {
  __shared__ __align__(16) u32 tiles[2 * 128 * 20];
  u32 a[4 * M], b[2 * N];
  V d[M][N][4] = {};
  share(tiles, in);
  LOOP EACH(k, 2) {
    const u32* row = tiles + (trip % 2 * 128 + LANE % 16) * 20 + LANE / 16 * 4 + 8 * k;
    EACH(i, M) matrices(a + 4 * i, row + i * 16 * 20);
    EACH(j, N / 2) matrices(b + 4 * j, row + (64 + j * 16) * 20);
    EACH(i, M) EACH(j, N) mma(d[i][j], a + 4 * i, b + 2 * j);
  }
  DONE(d);
}
KERNEL(mma_tile_64x32, 256) { tile_product<4, 4, float>(in, out, clocks, trips, [](auto... x) { f16(x...); }); }
KERNEL(mma_tile_32x16, 128) { tile_product<2, 2, float>(in, out, clocks, trips, [](auto... x) { bf16(x...); }); }

KERNEL(mma_tf32, 256) {
  u32 a[8], b[8];
  float d[8][4] = {};
  fill(a, in), fill(b, in, 1);
  LOOP EACH(k, 2) EACH(i, 8) tf32(d[i], a + i / 4 * 4, b + i % 4 * 2);
  DONE(d);
}

KERNEL(mma_attention, 128) {
  u32 q[8], k[16], v[16], p[8];
  float o[4][4] = {}, most = 0, sum = 0;
  fill(q, in), fill(k, in, 1), fill(v, in, 2);
  LOOP {
    float s[16];
    EACH(i, 16) s[i] = sum;
    EACH(i, 8) f16(s + i % 4 * 4, q + i / 4 * 4, k + 2 * i);
    EACH(i, 16) most = fmaxf(most, s[i]);
    EACH(step, 2) most = fmaxf(most, __shfl_xor_sync(~0u, most, 1 << step));
    EACH(i, 16) s[i] = __expf(s[i] - most), sum += s[i];
    EACH(i, 8) p[i] = pack(s[2 * i], s[2 * i + 1]);
    EACH(i, 8) f16(o[i % 4], p + i / 4 * 4, v + 2 * i);
  }
  DONE(o, sum);
}

KERNEL(mma_int8_tile, 256) { tile_product<2, 8, int>(in, out, clocks, trips, [](auto... x) { s8(x...); }); }

KERNEL(mma_double, 128) {
  double a[2], b[4], d[8][2] = {};
  fill(a, in), fill(b, in, 1);
  LOOP EACH(i, 8)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(d[i][0]), "+d"(d[i][1]) : "d"(a[i / 4]), "d"(b[i % 4]));
  DONE(d);
}

KERNEL(mma_dequantise, 256) {
  u32 a[4], packed[4], b[2], scale = input<u32>(in, 0);
  float d[8][4] = {};
  fill(a, in), fill(packed, in, 1);
  LOOP EACH(i, 8) {
    EACH(j, 2) {
      b[j] = (packed[i / 2] >> 4 * (i % 2 * 2 + j) & 0x000f000f) | 0x64006400;
      asm("fma.rn.f16x2 %0, %0, %1, %1;" : "+r"(b[j]) : "r"(scale));
    }
    f16(d[i], a, b), packed[i / 2] += trip;
  }
  DONE(d);
}

KERNEL(mma_network, 128) {
  u32 w[16], x[8];
  fill(w, in), fill(x, in, 1);
  LOOP EACH(layer, 2) {
    float y[16] = {};
    EACH(i, 8) f16(y + i % 4 * 4, x + i / 4 * 4, w + 2 * i);
    EACH(i, 8) x[i] = pack(fmaxf(y[2 * i], 0), fmaxf(y[2 * i + 1], 0));
  }
  DONE(x);
}
