// A 5x5 box filter over an image with a border. With -DCHECKED every index is tested first, as a safe
// language would, and the first failure is recorded. With -DONE_EXIT as well, all tests share one way out,
// which is what nvcc makes of the plain form.
kernel void stencil(global const float* in, global float* out, global int* failure, int rows, int columns) {
  const int x = get_global_id(0), y = get_global_id(1);
  float sum = 0;
#ifdef ONE_EXIT
  int tap;
#pragma unroll
  for (tap = 0; tap < 25; tap++) {
    const int row = y + tap / 5, column = x + tap % 5;
    if (row < 0 || row >= rows || column < 0 || column >= columns) break;
    sum += in[row * columns + column];
  }
  if (tap < 25)
    atomic_cmpxchg(failure, 0, tap + 1);
  else
    out[y * (columns - 4) + x] = sum * 0.04f;
#else
#pragma unroll
  for (int tap = 0; tap < 25; tap++) {
    const int row = y + tap / 5, column = x + tap % 5;
#ifdef CHECKED
    if (row < 0 || row >= rows || column < 0 || column >= columns) {
      atomic_cmpxchg(failure, 0, tap + 1);
      return;
    }
#endif
    sum += in[row * columns + column];
  }
  out[y * (columns - 4) + x] = sum * 0.04f;
#endif
}
