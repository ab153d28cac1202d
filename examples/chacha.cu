// ChaCha20's block function, applied `times` times to each thread's 64 bytes. chacha.py builds the same by hand.
__device__ __forceinline__ void mix(unsigned &sum, unsigned addend, unsigned &mixed, int rotation) {
  sum += addend;
  mixed = __funnelshift_l(mixed ^ sum, mixed ^ sum, rotation);
}

__device__ __forceinline__ void quarter_round(unsigned &a, unsigned &b, unsigned &c, unsigned &d) {
  mix(a, b, d, 16), mix(c, d, b, 12), mix(a, b, d, 8), mix(c, d, b, 7);
}

extern "C" __global__ void __launch_bounds__(256) chacha(uint4 *states, int times) {
  uint4 *own = states + 4 * (blockIdx.x * 256 + threadIdx.x);
  union { uint4 quads[4]; unsigned words[16]; } state;
  for (int i = 0; i < 4; i++) state.quads[i] = own[i];
  do {
    unsigned x[16];
    for (int i = 0; i < 16; i++) x[i] = state.words[i];
#pragma unroll
    for (int round = 0; round < 20; round++)
#pragma unroll
      for (int i = 0, lean = round % 2; i < 4; i++)
        quarter_round(x[i], x[4 + (i + lean) % 4], x[8 + (i + 2 * lean) % 4], x[12 + (i + 3 * lean) % 4]);
    for (int i = 0; i < 16; i++) state.words[i] += x[i];
  } while (--times > 0);
  for (int i = 0; i < 4; i++) own[i] = state.quads[i];
}
