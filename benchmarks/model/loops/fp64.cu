#include "loop.cuh"

KERNEL(double_horner, 256) {
  double x[2], c[8];
  fill(x, in), fill(c, in, 1);
  LOOP EACH(j, 2) {
    double y = c[0];
    EACH(i, 7) y = y * x[j] + c[i + 1];
    x[j] = y;
  }
  DONE(x);
}

KERNEL(double_outer, 128) {
  double a[4], b[6], c[24] = {};
  fill(a, in), fill(b, in, 1);
  LOOP EACH(k, 3) EACH(i, 24) c[i] += a[i / 6] * b[i % 6];
  DONE(c);
}

KERNEL(double_springs, 256) {
  double x[6], v[6], k = in[T] * 0.01;
  fill(x, in), fill(v, in, 1);
  LOOP {
    EACH(i, 6) v[i] = 0.999 * v[i] + k * (x[(i + 1) % 6] + x[(i + 5) % 6] - 2 * x[i]);
    EACH(i, 6) x[i] += 0.01 * v[i];
  }
  DONE(x);
}

KERNEL(double_division, 256) {
  double x[2], c = in[T + 5];
  fill(x, in);
  LOOP EACH(i, 2) x[i] = 1 + c / x[i];
  DONE(x);
}

KERNEL(double_double, 128) {
  double high = in[T], low = 0, c = in[T + 1];
  LOOP EACH(k, 3) {
    const double p = __dmul_rn(high, c), e = fma(low, c, fma(high, c, -p));
    high = p + e, low = e - (high - p);
  }
  DONE(high, low);
}

KERNEL(double_exponential, 256) {
  double x[2];
  fill(x, in);
  LOOP EACH(i, 2) x[i] = exp(-x[i]) + 0.25;
  DONE(x);
}

KERNEL(mixed_precision, 512) {
  float x[4];
  double sum = 0;
  fill(x, in);
  LOOP EACH(i, 4) sum += x[i], x[i] = x[i] * 0.5 + 0.3;
  DONE(sum);
}

KERNEL(double_counts, 256) {
  double x = in[T] - 1, y = in[T + 1] - 1, a = x, b = y;
  int count = 0;
  LOOP EACH(k, 4) {
    const double xx = x * x, yy = y * y;
    count += xx + yy < 4, y = 2 * x * y + b, x = xx - yy + a;
  }
  DONE(count);
}

KERNEL(double_orbit, 128) {
  double x = in[T], y = in[T + 1], u = 0, v = 0.8;
  LOOP EACH(k, 2) {
    const double r = rsqrt(x * x + y * y + 0.1), f = 0.001 * r * r * r;
    u -= f * x, v -= f * y, x += 0.001 * u, y += 0.001 * v;
  }
  DONE(x, y);
}
