// The textbook matrix product, with 16x16 tiles in local memory.
#define SIDE 16
#ifndef ALIGNMENT
#define ALIGNMENT 4
#endif

kernel void matmul(global const float* a, global const float* b, global float* c, int n) {
  local float left[SIDE][SIDE] __attribute__((aligned(ALIGNMENT)));
  local float right[SIDE][SIDE] __attribute__((aligned(ALIGNMENT)));
  const int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
  float sum = 0;
  for (int base = 0; base < n; base += SIDE) {
    left[y][x] = a[row * n + base + x];
    right[y][x] = b[(base + y) * n + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < SIDE; k++) sum += left[y][k] * right[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  c[row * n + column] = sum;
}
