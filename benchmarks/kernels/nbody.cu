// The gravitational acceleration of each target from all sources (x, y, z, mass), tiled through shared memory.
constexpr int BLOCK = 256;

extern "C" __global__ void __launch_bounds__(BLOCK)
nbody(const float4* __restrict__ targets, const float4* __restrict__ sources, float4* __restrict__ out,
      int count, float softening) {
  __shared__ float4 tile[BLOCK];
  const int i = blockIdx.x * BLOCK + threadIdx.x;
  const float4 me = targets[i];
  float ax = 0, ay = 0, az = 0;
  for (int base = 0; base < count; base += BLOCK) {
    tile[threadIdx.x] = sources[base + threadIdx.x];
    __syncthreads();
#pragma unroll 32
    for (int j = 0; j < BLOCK; j++) {
      const float4 other = tile[j];
      const float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
      const float inverse = rsqrtf(fmaf(dx, dx, fmaf(dy, dy, fmaf(dz, dz, softening))));
      const float pull = other.w * inverse * inverse * inverse;
      ax += dx * pull, ay += dy * pull, az += dz * pull;
    }
    __syncthreads();
  }
  out[i] = make_float4(ax, ay, az, 0);
}
