#include "loop.cuh"

template <int N> INLINE void load(float (&v)[N], const float* from, int stride) {
  EACH(i, N / 4) *(float4*)&v[4 * i] = *(const float4*)(from + i * stride);
}
template <int M, int N> INLINE void tile_product(const float* in, float* out, u32* clocks, int trips) {
  __shared__ __align__(16) float tiles[4096];
  float a[M], b[N], c[M][N] = {};
  share(tiles, in);
  LOOP EACH(k, 8) {
    const float* tile = tiles + trip % 2 * 2048 + k * 256;
    load(a, tile + T / 16 * 4, 64), load(b, tile + 128 + T % 16 * 4, 64);
    EACH(i, M) EACH(j, N) c[i][j] += a[i] * b[j];
  }
  DONE(c);
}
KERNEL(tile_8x8, 256) { tile_product<8, 8>(in, out, clocks, trips); }
KERNEL(tile_4x4, 256) { tile_product<4, 4>(in, out, clocks, trips); }

KERNEL(tile_scalar, 256) {
  __shared__ float a[16][16], b[16][16];
  float sum = 0, x = in[T];
  LOOP {
    a[T / 16][T % 16] = x, b[T / 16][T % 16] = sum;
    __syncthreads();
    EACH(k, 16) sum += a[T / 16][k] * b[k][T % 16];
    __syncthreads();
  }
  DONE(sum);
}

KERNEL(stencil, 256) {
  __shared__ float u[2 * 264];
  share(u, in);
  LOOP {
    const float* from = u + trip % 2 * 264 + T;
    u[(1 - trip % 2) * 264 + T + 2] = 0.1f * (from[0] + from[4]) + 0.2f * (from[1] + from[3]) + 0.4f * from[2];
    __syncthreads();
  }
  DONE(u[T]);
}

KERNEL(transpose_conflicts, 256) {
  __shared__ float tile[32][36];
  float x[4];
  fill(x, in);
  LOOP {
    EACH(i, 4) tile[T / 32 + 8 * i][LANE] = x[i];
    __syncthreads();
    EACH(i, 4) x[i] += tile[LANE][T / 32 + 8 * i];
    __syncthreads();
  }
  DONE(x);
}

KERNEL(warp_scan, 128) {
  float x[2];
  fill(x, in);
  LOOP EACH(step, 5) EACH(i, 2) {
    const float other = __shfl_up_sync(~0u, x[i], 1 << step);
    if (LANE >= 1 << step) x[i] += other;
  }
  DONE(x);
}

KERNEL(tree_sum, 256) {
  __shared__ float part[256];
  float x = in[T];
  LOOP {
    part[T] = x;
    __syncthreads();
    EACH(level, 8) {
      if (T < 128 >> level) part[T] += part[T + (128 >> level)];
      __syncthreads();
    }
    x += part[0] * 1e-3f;
    __syncthreads();
  }
  DONE(x);
}

KERNEL(table_lookup, 256) {
  __shared__ u32 table[1024];
  u32 s[4];
  share(table, in), fill(s, in);
  LOOP EACH(i, 4) s[i] = table[s[i] & 255] ^ table[256 + (s[(i + 1) % 4] >> 8 & 255)] ^ table[512 + (s[(i + 2) % 4] >> 24)] ^ trip;
  DONE(s);
}

KERNEL(histogram, 512) {
  __shared__ u32 bins[2048];
  u32 s = input<u32>(in, T);
  share(bins, in);
  LOOP EACH(k, 4) s = s * 1664525 + 1013904223, atomicAdd(&bins[s >> 21], trip);
  DONE(bins[T]);
}

KERNEL(tiled_gravity, 128) {
  __shared__ __align__(16) float bodies[1024];
  float p[4], a[3] = {}, x = in[T], y = in[T + 1], z = in[T + 2];
  share(bodies, in);
  LOOP EACH(k, 8) {
    load(p, bodies + trip % 32 * 32 + 4 * k, 0);
    const float dx = p[0] - x, dy = p[1] - y, dz = p[2] - z;
    const float r = rsqrtf(dx * dx + dy * dy + dz * dz + 0.1f), f = p[3] * r * r * r;
    a[0] += f * dx, a[1] += f * dy, a[2] += f * dz;
  }
  DONE(a);
}

KERNEL(butterfly_sum, 256) {
  float x[4];
  fill(x, in);
  LOOP EACH(step, 5) EACH(i, 4) x[i] = 0.5f * x[i] + __shfl_xor_sync(~0u, x[i], 1 << step);
  DONE(x);
}

KERNEL(min_plus, 256) {
  __shared__ __align__(16) float tiles[2048];
  float a[8], b[4], c[32];
  share(tiles, in), fill(c, in);
  LOOP EACH(k, 4) {
    const float* tile = tiles + trip % 2 * 1024 + k * 256;
    load(a, tile + T / 16 * 4, 64), load(b, tile + 128 + T % 16 * 4, 0);
    EACH(i, 32) c[i] = fminf(c[i], a[i / 4] + b[i % 4]);
  }
  DONE(c);
}

KERNEL(linked_list, 64) {
  __shared__ u32 next[1024];
  for (int i = T; i < 1024; i += 64) next[i] = input<u32>(in, i) % 1024;
  u32 at = blockIdx.x % 1024;
  LOOP EACH(k, 4) at = next[at];
  DONE(at);
}

__constant__ float taps[1024];
KERNEL(constant_filter, 256) {
  float x[8], sum[4] = {};
  fill(x, in);
  LOOP EACH(k, 8) EACH(i, 4) sum[i] += taps[trip % 16 * 8 + k] * x[(k + i) % 8];
  DONE(sum);
}

KERNEL(sliding_window, 128) {
  __shared__ float samples[2048];
  float w[16], x[19], sum[4] = {};
  share(samples, in), fill(w, in);
  LOOP {
    EACH(i, 19) x[i] = samples[trip % 64 * 16 + 5 * T + i];
    EACH(k, 16) EACH(i, 4) sum[i] += w[k] * x[k + i];
  }
  DONE(sum);
}

KERNEL(cached_weights, 256) {
  float x[4], sum[4] = {};
  fill(x, in);
  LOOP EACH(k, 8) {
    const float w = in[trip % 8 * 256 + 32 * k + LANE];
    EACH(i, 4) sum[i] += w * x[i];
  }
  DONE(sum);
}

KERNEL(block_norm, 256) {
  __shared__ float part[2][8];
  float x[8];
  fill(x, in);
  LOOP {
    float sum = 0;
    EACH(i, 8) sum += x[i] * x[i];
    EACH(step, 5) sum += __shfl_xor_sync(~0u, sum, 1 << step);
    if (LANE == 0) part[trip % 2][T / 32] = sum;
    __syncthreads();
    const float scale = rsqrtf(total(part[trip % 2]) / 2048);
    EACH(i, 8) x[i] *= scale;
  }
  DONE(x);
}

KERNEL(odd_even_sort, 256) {
  __shared__ u32 keys[520];
  share(keys, in);
  LOOP EACH(phase, 2) {
    const u32 a = keys[2 * T + phase], b = keys[2 * T + phase + 1];
    keys[2 * T + phase] = min(a, b), keys[2 * T + phase + 1] = max(a, b);
    __syncthreads();
  }
  DONE(keys[T]);
}
