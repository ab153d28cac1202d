// Gravitational accelerations, tiled through local memory, with a plain division and square root.
#define BLOCK 256

kernel void nbody(global const float4* targets, global const float4* sources, global float4* out, int count) {
  local float4 tile[BLOCK];
  const int i = get_global_id(0), t = get_local_id(0);
  const float4 me = targets[i];
  float ax = 0, ay = 0, az = 0;
  for (int base = 0; base < count; base += BLOCK) {
    tile[t] = sources[base + t];
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 4
    for (int j = 0; j < BLOCK; j++) {
      const float4 other = tile[j];
      const float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
      const float square = fma(dx, dx, fma(dy, dy, fma(dz, dz, 0.01f)));
      const float pull = other.w / (square * sqrt(square));
      ax = fma(dx, pull, ax), ay = fma(dy, pull, ay), az = fma(dz, pull, az);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[i] = (float4)(ax, ay, az, 0);
}
