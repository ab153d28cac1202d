// Integer kernels with loops of many shapes. Each takes arrays of 512 words, and any n from 0 to 40.
#define KERNEL(name) extern "C" __global__ void name(int* out, const int* in, const int* other, int n)
#define THREAD (((blockIdx.y * gridDim.x + blockIdx.x) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x)

KERNEL(elementwise) {
  int i = THREAD;
  if (i < n) out[i] = in[i] * n + other[2 * i] / (n + 1);
}

KERNEL(grid_stride) {
  for (int i = THREAD; i < 9 * n; i += gridDim.x * gridDim.y * blockDim.x * blockDim.y)
    out[i] = in[i] - other[i + 1];
}

KERNEL(in_place) {  // each trip loads what the last one stored
  if (THREAD) return;
#pragma unroll 1
  for (int k = 0; k < n; k++) out[k + 1] = 3 * out[k] + in[k];
}

KERNEL(row_sum) {
  int sum = 0;
#pragma unroll 1
  for (int k = n; k > 0; k -= 3) sum = 31 * sum + in[THREAD + 5 * k];
  out[THREAD] = sum;
}

KERNEL(sum_in_memory) {
  for (int k = 0; k < n; k++) out[2 * THREAD] += in[k], out[2 * THREAD + 1] ^= other[k] + out[2 * THREAD];
}

KERNEL(rarely_stored) {  // most threads never touch their word, and some of those have none
  int* word = out + 600 * (THREAD > 3) + THREAD;
#pragma unroll 1
  for (int k = 0; k < n; k++)
    if (THREAD <= 3 && in[k + THREAD] % 3 == 0) *word += k;
}

KERNEL(nested) {
#pragma unroll 1
  for (int row = 0; row < n % 5; row++) {
#pragma unroll 1
    for (int k = row; k < n; k++) out[THREAD] += in[row * 41 + k] > 0 ? other[k] : k;
  }
}

KERNEL(two_loops) {
  int a = 0, k = 1;
#pragma unroll 1
  do a += in[k + THREAD];
  while ((k *= 2) < 8 * n);
#pragma unroll 1
  do a ^= other[k / 4] + a;
  while ((k -= 7) > 0);
  out[THREAD] = a;
}

KERNEL(early_exit) {
  int k = 0;
#pragma unroll 1
  while (k < n && in[k + THREAD] % 7) k++;
  out[THREAD] = k;
}

KERNEL(gather) {
  int sum = 0;
#pragma unroll 1
  for (int k = 0; k < n; k++) sum += other[in[k + THREAD] & 255];
  atomicAdd(out + THREAD % 3, sum);
}

KERNEL(either_pointer) {  // it reads its own output through a pointer that may be another
  const int* source = n % 2 ? out : in;
#pragma unroll 1
  for (int k = 0; k < n % 8; k++) out[8 * THREAD] += source[8 * THREAD] + k;
}

KERNEL(narrow) {
  signed char* bytes = (signed char*)out + THREAD;
#pragma unroll 1
  for (int k = 0; k < n; k++) *bytes = *bytes / 2 + ((const short*)in)[k + THREAD];
}
