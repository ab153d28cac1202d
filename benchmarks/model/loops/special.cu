#include "loop.cuh"

KERNEL(sigmoids, 256) {
  float x[4];
  fill(x, in);
  LOOP EACH(i, 4) x[i] = __fdividef(1, 1 + __expf(-x[i]));
  DONE(x);
}

KERNEL(gravity, 256) {
  float p[12], x = in[T + 1], y = in[T + 2], z = in[T + 3];
  fill(p, in);
  LOOP {
    float ax = 0, ay = 0, az = 0;
    EACH(i, 4) {
      const float dx = p[3 * i] - x, dy = p[3 * i + 1] - y, dz = p[3 * i + 2] - z;
      const float r = rsqrtf(dx * dx + dy * dy + dz * dz + 0.5f), f = r * r * r;
      ax += f * dx, ay += f * dy, az += f * dz;
    }
    x += 0.01f * ax, y += 0.01f * ay, z += 0.01f * az;
  }
  DONE(x, y, z);
}

KERNEL(pendulums, 128) {
  float angle[4], speed[4];
  fill(angle, in), fill(speed, in, 1);
  LOOP EACH(i, 4) speed[i] += 0.01f * (0.3f * __cosf(0.01f * trip) - __sinf(angle[i])), angle[i] += 0.01f * speed[i];
  DONE(angle);
}

KERNEL(exact_division, 256) {
  float x[2], c = in[T + 5];
  fill(x, in);
  LOOP EACH(i, 2) x[i] = 1 + c / x[i];
  DONE(x);
}

KERNEL(logarithms, 128) {
  float x[2];
  fill(x, in);
  LOOP EACH(i, 2) x[i] = logf(x[i] + 2) + expf(-x[i]);
  DONE(x);
}

KERNEL(exact_roots, 256) {
  float x[3], c = in[T + 5];
  fill(x, in);
  LOOP EACH(i, 3) x[i] = sqrtf(x[i] * c + 1);
  DONE(x);
}

KERNEL(online_softmax, 128) {
  float s[16], most = 0, sum = 0;
  fill(s, in);
  LOOP {
    float next = most;
    EACH(i, 16) next = fmaxf(next, s[i]);
    sum *= exp2f(most - next), most = next;
    EACH(i, 16) s[i] = exp2f(s[i] * 1.44f - most), sum += s[i];
  }
  DONE(sum);
}

KERNEL(quantise, 512) {
  float x[4], scale = in[0] * 100;
  fill(x, in);
  LOOP EACH(i, 4) x[i] = float(min(__float2int_rn(x[i] * scale), 127)) * 0.007f + x[i] - floorf(x[i]);
  DONE(x);
}

KERNEL(box_muller, 256) {
  u32 s = input<u32>(in, T);
  float price = 1;
  LOOP EACH(k, 2) {
    const float u = (s = s * 1664525 + 1013904223) * 2.3e-10f + 1e-9f, v = (s = s * 1664525 + 1013904223) * 1.46e-9f;
    const float square = -2 * __logf(u), r = square * rsqrtf(square);
    price *= __expf(0.001f * r * __cosf(v)) * (1 + 0.001f * r * __sinf(v));
  }
  DONE(price);
}

KERNEL(gelu, 256) {
  float x[8];
  fill(x, in);
  LOOP EACH(i, 8) {
    float t = 0.7979f * (x[i] + 0.0447f * x[i] * x[i] * x[i]);
    asm("tanh.approx.f32 %0, %0;" : "+f"(t));
    x[i] = 0.25f * x[i] * (1 + t) + 0.3f;
  }
  DONE(x);
}

KERNEL(reciprocal_chain, 64) {
  float x = in[T];
  LOOP EACH(k, 4) x = rsqrtf(x + 1) + __log2f(x + 2);
  DONE(x);
}

KERNEL(error_function, 256) {
  float x[2];
  fill(x, in);
  LOOP EACH(i, 2) x[i] = erff(x[i]) + 0.5f * tanhf(x[1 - i]);
  DONE(x);
}
