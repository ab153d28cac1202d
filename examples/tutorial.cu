// Each thread adds the outer product of two 4-vectors to a 4 x 4 matrix, n times. See docs/tutorial.md.
extern "C" __global__ void outer(const float4 *vectors, float4 *matrices, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const float4 u = vectors[2 * i], v = vectors[2 * i + 1];
  const float a[4] = {u.x, u.y, u.z, u.w};
  float4 m[4];
  for (int r = 0; r < 4; r++) m[r] = matrices[4 * i + r];
#pragma unroll 1
  do {
    for (int r = 0; r < 4; r++)
      m[r] = {fmaf(a[r], v.x, m[r].x), fmaf(a[r], v.y, m[r].y), fmaf(a[r], v.z, m[r].z), fmaf(a[r], v.w, m[r].w)};
  } while (--n > 0);
  for (int r = 0; r < 4; r++) matrices[4 * i + r] = m[r];
}
