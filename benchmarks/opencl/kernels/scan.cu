// Inclusive prefix sums, two ways. A block takes a tile of 256 x 16 numbers at a time.
// scan_totals and then scan_chunks read the input twice. scan_single reads it once, and each tile looks
// back at those before it (Merrill and Garland's decoupled look-back).
#define BLOCK 256
#define EACH 16
#define TILE (BLOCK * EACH)
#define PADDED(i) ((i) + (i) / 32)
#define TOTAL (1ull << 32)   // a tile's state holds its own total,
#define PREFIX (2ull << 32)  // or the sum of all up to its end

// The sum of `value` over the threads up to this one. The block's total is left in sums[BLOCK - 1].
__device__ unsigned block_scan(unsigned value, unsigned* sums) {
  const int t = threadIdx.x;
  __syncthreads();
  sums[t] = value;
  for (int step = 1; step < BLOCK; step *= 2) {
    __syncthreads();
    if (t >= step) value += sums[t - step];
    __syncthreads();
    sums[t] = value;
  }
  __syncthreads();
  return value;
}

__device__ void scan_tile(const unsigned* in, unsigned* tile, unsigned* sums) {
  const int t = threadIdx.x;
  for (int j = 0; j < EACH; j++) tile[PADDED(j * BLOCK + t)] = in[j * BLOCK + t];
  __syncthreads();
  unsigned own[EACH], sum = 0;
  for (int j = 0; j < EACH; j++) own[j] = sum += tile[PADDED(t * EACH + j)];
  const unsigned before = block_scan(sum, sums) - sum;
  for (int j = 0; j < EACH; j++) tile[PADDED(t * EACH + j)] = before + own[j];
  __syncthreads();
}

__device__ void store_tile(unsigned* out, const unsigned* tile, unsigned before) {
  const int t = threadIdx.x;
  for (int j = 0; j < EACH; j++) out[j * BLOCK + t] = before + tile[PADDED(j * BLOCK + t)];
}

extern "C" __global__ void scan_totals(const unsigned* in, unsigned* totals, int tiles) {
  __shared__ unsigned sums[BLOCK];
  const int t = threadIdx.x, chunk = blockIdx.x;
  unsigned sum = 0;
  for (int at = chunk * tiles * TILE; at < (chunk + 1) * tiles * TILE; at += TILE)
    for (int j = 0; j < EACH; j++) sum += in[at + j * BLOCK + t];
  sum = block_scan(sum, sums);
  if (t == BLOCK - 1) totals[chunk] = sum;
}

extern "C" __global__ void scan_chunks(const unsigned* in, unsigned* out, const unsigned* totals, int tiles) {
  __shared__ unsigned tile[PADDED(TILE)], sums[BLOCK];
  const int t = threadIdx.x, chunk = blockIdx.x;
  unsigned before = 0;
  for (int i = t; i < chunk; i += BLOCK) before += totals[i];
  block_scan(before, sums);
  before = sums[BLOCK - 1];
  for (int at = chunk * tiles * TILE; at < (chunk + 1) * tiles * TILE; at += TILE) {
    scan_tile(in + at, tile, sums);
    store_tile(out + at, tile, before);
    before += sums[BLOCK - 1];
  }
}

extern "C" __global__ void scan_single(const unsigned* in, unsigned* out, volatile unsigned long long* states,
                                       unsigned* started) {
  __shared__ unsigned tile[PADDED(TILE)], sums[BLOCK], number, nearest, before;
  const int t = threadIdx.x;
  if (t == 0) number = atomicAdd(started, 1u), nearest = BLOCK, before = 0;
  __syncthreads();
  const int own = number;
  scan_tile(in + own * TILE, tile, sums);
  if (t == 0) states[own] = TOTAL | sums[BLOCK - 1];
  for (int other = own - 1 - t, found = BLOCK; found == BLOCK; other -= BLOCK) {
    unsigned long long state = PREFIX;
    if (other >= 0)
      while (!(state = states[other])) {}
    if (state & PREFIX) atomicMin(&nearest, (unsigned)t);
    __syncthreads();
    found = nearest;
    if (t <= found) atomicAdd(&before, (unsigned)state);
    __syncthreads();
  }
  if (t == 0) states[own] = PREFIX | (before + sums[BLOCK - 1]);
  store_tile(out + own * TILE, tile, before);
}
