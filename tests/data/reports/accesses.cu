// Accesses with and without conflicts, for the static model and for a launch.
extern "C" __global__ void __launch_bounds__(256) columns(const float* in, float* out, int n) {
  __shared__ float tile[32][32 + PAD];
  int x = threadIdx.x % 32, y = threadIdx.x / 32;
  float sum = 0;
  for (int row = y; row < 32; row += 8) tile[row][x] = in[row * 32 + x];
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < n; i++) sum += tile[x][(y + i) % 32];  // down a column
  out[blockIdx.x * 256 + threadIdx.x] = sum;
}

extern "C" __global__ void gather(const float* in, float* out, int stride) {
  size_t i = blockIdx.x * 256 + threadIdx.x;
  out[i] = in[i * stride];  // strided
}

extern "C" __global__ void chain(float* out, int n) {
  float x = threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < n; i++) x = x * x + 0.25f;
  out[blockIdx.x * blockDim.x + threadIdx.x] = x;
}

extern "C" __global__ void tally(int* counts, int spread) { atomicAdd(counts + blockIdx.x * spread, threadIdx.x); }

__constant__ float weights[64];

// The outer loop runs once, and all the time is in the inner one.
extern "C" __global__ void nested(float* out, int rounds, int n) {
  float x = 0;
#pragma unroll 1
  for (int round = 0; round < rounds; round++) {
#pragma unroll 1
    for (int i = 0; i < n; i++) x = x * x + weights[(threadIdx.x + i) % 64];  // each thread its own
    out[round * 256 + threadIdx.x] = x;
  }
}

// With a counter, blocks take their items from it. Without, each takes its own, if there is one.
extern "C" __global__ void items(float* out, int* counter, int count, int is_queue) {
  __shared__ int item;
  do {
    __syncthreads();
    if (threadIdx.x == 0) item = is_queue ? atomicAdd(counter, 1) : blockIdx.x;
    __syncthreads();
    if (item >= count) return;
    float x = threadIdx.x;
#pragma unroll 1
    for (int i = 0; i < 5000; i++) x = x * x + 0.25f;
    out[threadIdx.x] = x;
  } while (is_queue);
}
