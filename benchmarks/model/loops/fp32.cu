#include "loop.cuh"

KERNEL(logistic_map, 128) {
  float x = in[T] * 0.5f, r = 3 + in[T + 1] * 0.5f;
  LOOP EACH(i, 4) x = r * x * (1 - x);
  DONE(x);
}

KERNEL(horner, 256) {
  float x[4], c[12];
  fill(x, in), fill(c, in, 1);
  LOOP EACH(j, 4) {
    float y = c[0];
    EACH(i, 11) y = y * x[j] + c[i + 1];
    x[j] = y;
  }
  DONE(x);
}

KERNEL(rotations, 256) {
  float re[8], im[8], c = in[T], s = in[T + 1];
  fill(re, in), fill(im, in, 1);
  LOOP EACH(k, 3) EACH(i, 8) {
    const float next = re[i] * c - im[i] * s;
    im[i] = re[i] * s + im[i] * c, re[i] = next;
  }
  DONE(re, im);
}

KERNEL(outer_8x8, 128) {
  float a[8], b[8], c[8][8] = {};
  fill(a, in), fill(b, in, 1);
  LOOP EACH(k, 4) EACH(i, 8) EACH(j, 8) c[i][j] += a[i] * b[j];
  DONE(c);
}

KERNEL(lorenz, 512) {
  float x = in[T], y = in[T + 1], z = in[T + 2], h = in[0] * 0.001f;
  LOOP EACH(k, 2) {
    const float a = x + h * 5 * (y - x), b = y + h * 0.5f * (x * (28 - z) - y), c = z + h * 0.5f * (x * y - 2.67f * z);
    x += h * 10 * (b - a), y += h * (a * (28 - c) - b), z += h * (a * b - 2.67f * c);
  }
  DONE(x, y, z);
}

KERNEL(matrix_power, 128) {
  float m[16], p[16], q[16];
  fill(m, in), fill(p, in, 1);
  LOOP EACH(twice, 2) {
    EACH(i, 16) {
      q[i] = 0;
      EACH(k, 4) q[i] += p[i / 4 * 4 + k] * m[k * 4 + i % 4];
    }
    EACH(i, 16) p[i] = q[i];
  }
  DONE(p);
}

KERNEL(kahan, 256) {
  float sum[2] = {}, lost[2] = {}, x[8];
  fill(x, in);
  LOOP EACH(i, 8) {
    const float y = x[i] - lost[i % 2], next = sum[i % 2] + y;
    lost[i % 2] = next - sum[i % 2] - y, sum[i % 2] = next;
  }
  DONE(sum);
}

KERNEL(bouncing, 256) {
  float x[4], v[4], g = in[0];
  fill(x, in), fill(v, in, 1);
  LOOP EACH(i, 4) {
    v[i] = fminf(fmaxf(v[i] - g * 0.01f, -3), 3), x[i] += v[i] * 0.01f;
    v[i] = x[i] < 0 ? -0.9f * v[i] : v[i], x[i] = fabsf(x[i]);
  }
  DONE(x);
}

KERNEL(biquads, 128) {
  float s1[6], s2[6], c[30], x = in[T];
  fill(s1, in), fill(s2, in, 1), fill(c, in, 2);
  LOOP EACH(n, 2) EACH(i, 6) {
    const float y = c[5 * i] * x + s1[i];
    s1[i] = c[5 * i + 1] * x - c[5 * i + 2] * y + s2[i], s2[i] = c[5 * i + 3] * x - c[5 * i + 4] * y, x = y;
  }
  DONE(x);
}

KERNEL(half_products, 256) {
  u32 a[4], b[4], c[16] = {};
  fill(a, in), fill(b, in, 1);
  LOOP EACH(k, 4) EACH(i, 16) asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c[i]) : "r"(a[i / 4]), "r"(b[i % 4]));
  DONE(c);
}

KERNEL(wave_equation, 256) {
  float u[32], v[32], c = in[T] * 0.1f;
  fill(u, in), fill(v, in, 1);
  LOOP EACH(k, 8) {
    EACH(i, 32) v[i] += c * (u[(i + 31) % 32] - 2 * u[i] + u[(i + 1) % 32]);
    EACH(i, 32) u[i] += v[i];
  }
  DONE(u);
}

KERNEL(julia_counts, 512) {
  float x[2], y[2], a = in[0] - 1.4f, b = in[1] - 0.9f;
  int count[2] = {};
  fill(x, in), fill(y, in, 1);
  LOOP EACH(k, 3) EACH(i, 2) {
    const float xx = x[i] * x[i], yy = y[i] * y[i];
    count[i] += xx + yy < 4, y[i] = 2 * x[i] * y[i] + b, x[i] = xx - yy + a;
  }
  DONE(count);
}

KERNEL(one_step, 256) {
  float x = in[T], a = in[T + 1];
  LOOP x = x * a + 0.5f;
  DONE(x);
}

KERNEL(quaternions, 128) {
  float q[12], r[4];
  fill(q, in), fill(r, in, 1);
  LOOP EACH(i, 3) {
    const float w = q[4 * i], x = q[4 * i + 1], y = q[4 * i + 2], z = q[4 * i + 3];
    q[4 * i] = w * r[0] - x * r[1] - y * r[2] - z * r[3], q[4 * i + 1] = w * r[1] + x * r[0] + y * r[3] - z * r[2];
    q[4 * i + 2] = w * r[2] - x * r[3] + y * r[0] + z * r[1], q[4 * i + 3] = w * r[3] + x * r[2] - y * r[1] + z * r[0];
  }
  DONE(q);
}

KERNEL(tiny_network, 128) {
  float w[64], x[8], y[8];
  fill(w, in), fill(x, in, 1);
  LOOP EACH(layer, 3) {
    EACH(i, 8) {
      y[i] = -1;
      EACH(j, 8) y[i] += w[8 * i + j] * x[j];
    }
    EACH(i, 8) x[i] = fmaxf(y[i], 0.1f * y[i]);
  }
  DONE(x);
}
