#include "loop.cuh"

KERNEL(xorshift, 256) {
  u32 x[2];
  fill(x, in);
  LOOP EACH(k, 3) EACH(i, 2) x[i] ^= x[i] << 13, x[i] ^= x[i] >> 17, x[i] ^= x[i] << 5;
  DONE(x);
}

KERNEL(philox, 256) {
  u32 c[4], key[2];
  fill(c, in), fill(key, in, 1);
  LOOP EACH(round, 10) {
    const u64 p = u64(0xd2511f53) * c[0], q = u64(0xcd9e8d57) * c[2];
    c[0] = u32(q >> 32) ^ c[1] ^ key[0], c[1] = q, c[2] = u32(p >> 32) ^ c[3] ^ key[1], c[3] = p;
    key[0] += 0x9e3779b9, key[1] += 0xbb67ae85;
  }
  DONE(c);
}

KERNEL(splitmix, 512) {
  u64 s[2], sum = 0;
  fill(s, in);
  LOOP EACH(i, 2) {
    u64 z = s[i] += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9, z = (z ^ z >> 27) * 0x94d049bb133111eb, sum ^= z ^ z >> 31;
  }
  DONE(sum);
}

INLINE void quarter(u32& a, u32& b, u32& c, u32& d) {
  a += b, d = rotl(d ^ a, 16), c += d, b = rotl(b ^ c, 12), a += b, d = rotl(d ^ a, 8), c += d, b = rotl(b ^ c, 7);
}
KERNEL(chacha, 128) {
  u32 x[16];
  fill(x, in);
  LOOP EACH(k, 2) EACH(i, 4) quarter(x[i], x[4 + (i + k) % 4], x[8 + (i + 2 * k) % 4], x[12 + (i + 3 * k) % 4]);
  DONE(x);
}

KERNEL(montgomery, 256) {
  u32 x[4], m = input<u32>(in, 0) >> 1 | 1, inverse = input<u32>(in, 1);
  fill(x, in);
  LOOP EACH(k, 2) EACH(i, 4) {
    const u64 square = u64(x[i]) * x[i];
    const u32 r = u32(square >> 32) - __umulhi(u32(square) * inverse, m);
    x[i] = min(r, r + m);
  }
  DONE(x);
}

KERNEL(murmur, 128) {
  u32 h[4], k = input<u32>(in, T + 7);
  fill(h, in);
  LOOP EACH(i, 8) k += h[(i + 1) % 4], h[i % 4] = rotl(h[i % 4] ^ rotl(k * 0xcc9e2d51, 15) * 0x1b873593, 13) * 5 + 0xe6546b64;
  DONE(h);
}

KERNEL(hamming, 256) {
  u32 x[8], probe = input<u32>(in, T + 3), best = 999;
  fill(x, in);
  LOOP {
    u32 distance = 0;
    EACH(i, 8) distance += __popc(x[i] ^ probe);
    best = min(best, distance), probe = probe * 1664525 + 1013904223;
  }
  DONE(best);
}

KERNEL(byte_products, 128) {
  u32 a[6], b[6], c[36] = {};
  fill(a, in), fill(b, in, 1);
  LOOP EACH(k, 2) EACH(i, 36) c[i] = __dp4a(a[i / 6], b[i % 6], c[i]);
  DONE(c);
}

KERNEL(sorting_network, 256) {
  u32 x[8];
  fill(x, in);
  LOOP {
    EACH(i, 8) x[i] = x[i] * 2654435761u + trip;
    EACH(round, 8) EACH(i, 7) if (i % 2 == round % 2) {
      const u32 low = min(x[i], x[i + 1]);
      x[i + 1] = max(x[i], x[i + 1]), x[i] = low;
    }
  }
  DONE(x);
}

KERNEL(remainders, 256) {
  u32 x[2], sum = 0;
  fill(x, in);
  LOOP EACH(i, 2) x[i] = x[i] * 69069 + 1, sum += x[i] % (x[1 - i] >> 20 | 3);
  DONE(sum);
}

KERNEL(collatz, 1024) {
  u32 x = input<u32>(in, T), steps = 0;
  LOOP EACH(k, 4) x = x & 1 ? 3 * x + 1 : x >> 1, steps += x != 1;
  DONE(steps);
}

KERNEL(edit_distance, 128) {
  int row[16], left = 0;
  u32 letters[16], c = input<u32>(in, T);
  fill(letters, in);
  EACH(i, 16) row[i] = i, letters[i] &= 3;
  LOOP {
    int corner = trip;
    left = trip + 1, c = c * 1664525 + 1;
    EACH(i, 16) left = min(min(left, row[i]) + 1, corner + (letters[i] != c >> 30)), corner = row[i], row[i] = left;
  }
  DONE(left);
}
