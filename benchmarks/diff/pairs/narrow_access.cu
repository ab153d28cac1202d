// Pairs whose slow build moves the same bytes in more accesses.

// The nearest of 256 points in shared memory, which the slow build does not align.
struct alignas(SLOW ? 4 : 16) Point { float x, y, z, w; };

extern "C" __global__ void nearest_point(const Point* in, float* out, int n, int first) {
  __shared__ float4 storage[260];
  Point* points = (Point*)((char*)storage + first * alignof(Point));
  const int t = blockIdx.x * blockDim.x + threadIdx.x;
  points[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  float best = 0, x = t, y = x * x, z = x + y;
#pragma unroll 4
  for (int k = 0; k < n; k++) {
    const Point p = points[k & 255];
    best = fmaxf(best, p.x * x + (p.y * y + (p.z * z + p.w)));
  }
  out[t] = best;
}

// A copy, byte by byte in the slow build.
extern "C" __global__ void copy_bytes(const unsigned char* in, unsigned char* out, int bytes) {
#if SLOW
  typedef unsigned char Piece;
#else
  typedef uint4 Piece;
#endif
#pragma unroll 1
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes / (int)sizeof(Piece); i += gridDim.x * blockDim.x)
    ((Piece*)out)[i] = ((const Piece*)in)[i];
}
