// A warp stages 32 entries of a sparse row at a time. With no __syncwarp after the inner loop, a lane
// stages the next ones while others still read these.
extern "C" __global__ void __launch_bounds__(128)
ell_spmm(const int* __restrict__ lengths, const int* __restrict__ indices, const float* __restrict__ values,
         const float* __restrict__ dense, float* __restrict__ out, int pitch, int width) {
  __shared__ int staged_index[4][32];
  __shared__ float staged_value[4][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, row = blockIdx.x * 4 + warp;
  const int length = lengths[row], column = blockIdx.y * 32 + lane;
  float sum = 0;
  for (int first = 0; first < length; first += 32) {
    const bool inside = first + lane < length;
    staged_index[warp][lane] = inside ? indices[row * pitch + first + lane] * width : 0;  // here
    staged_value[warp][lane] = inside ? values[row * pitch + first + lane] : 0.0f;  // here
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 32; i++)
      sum += staged_value[warp][i] * dense[staged_index[warp][i] + min(column, width - 1)];  // here
#if !BUG
    __syncwarp();
#endif
  }
  if (column < width) out[row * width + column] = sum;
}
