// Gravitational accelerations, tiled through shared memory, with a plain division and square root.
#define BLOCK 256

extern "C" __global__ void nbody(const float4* targets, const float4* sources, float4* out, int count) {
  __shared__ float4 tile[BLOCK];
  const int i = blockIdx.x * BLOCK + threadIdx.x;
  const float4 me = targets[i];
  float ax = 0, ay = 0, az = 0;
  for (int base = 0; base < count; base += BLOCK) {
    tile[threadIdx.x] = sources[base + threadIdx.x];
    __syncthreads();
#pragma unroll 4
    for (int j = 0; j < BLOCK; j++) {
      const float4 other = tile[j];
      const float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
      const float square = fmaf(dx, dx, fmaf(dy, dy, fmaf(dz, dz, 0.01f)));
      const float pull = other.w / (square * sqrtf(square));
      ax = fmaf(dx, pull, ax), ay = fmaf(dy, pull, ay), az = fmaf(dz, pull, az);
    }
    __syncthreads();
  }
  out[i] = make_float4(ax, ay, az, 0);
}
