// Inclusive prefix sums, two ways. A work-group takes a tile of 256 x 16 numbers at a time.
// scan_totals and then scan_chunks read the input twice. scan_single reads it once, and each tile looks
// back at those before it (Merrill and Garland's decoupled look-back). OpenCL does not promise that
// a group which is waited for makes progress, so portable programs use the first way.
#define BLOCK 256
#define EACH 16
#define TILE (BLOCK * EACH)
#define PADDED(i) ((i) + (i) / 32)
#define TOTAL (1ul << 32)   // a tile's state holds its own total,
#define PREFIX (2ul << 32)  // or the sum of all up to its end

// The sum of `value` over the work-items up to this one. The group's total is left in sums[BLOCK - 1].
unsigned block_scan(unsigned value, local unsigned* sums) {
  const int t = get_local_id(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  sums[t] = value;
  for (int step = 1; step < BLOCK; step *= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (t >= step) value += sums[t - step];
    barrier(CLK_LOCAL_MEM_FENCE);
    sums[t] = value;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return value;
}

void scan_tile(global const unsigned* in, local unsigned* tile, local unsigned* sums) {
  const int t = get_local_id(0);
  for (int j = 0; j < EACH; j++) tile[PADDED(j * BLOCK + t)] = in[j * BLOCK + t];
  barrier(CLK_LOCAL_MEM_FENCE);
  unsigned own[EACH], sum = 0;
  for (int j = 0; j < EACH; j++) own[j] = sum += tile[PADDED(t * EACH + j)];
  const unsigned before = block_scan(sum, sums) - sum;
  for (int j = 0; j < EACH; j++) tile[PADDED(t * EACH + j)] = before + own[j];
  barrier(CLK_LOCAL_MEM_FENCE);
}

void store_tile(global unsigned* out, local const unsigned* tile, unsigned before) {
  const int t = get_local_id(0);
  for (int j = 0; j < EACH; j++) out[j * BLOCK + t] = before + tile[PADDED(j * BLOCK + t)];
}

kernel void scan_totals(global const unsigned* in, global unsigned* totals, int tiles) {
  local unsigned sums[BLOCK];
  const int t = get_local_id(0), chunk = get_group_id(0);
  unsigned sum = 0;
  for (int at = chunk * tiles * TILE; at < (chunk + 1) * tiles * TILE; at += TILE)
    for (int j = 0; j < EACH; j++) sum += in[at + j * BLOCK + t];
  sum = block_scan(sum, sums);
  if (t == BLOCK - 1) totals[chunk] = sum;
}

kernel void scan_chunks(global const unsigned* in, global unsigned* out, global const unsigned* totals, int tiles) {
  local unsigned tile[PADDED(TILE)], sums[BLOCK];
  const int t = get_local_id(0), chunk = get_group_id(0);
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

kernel void scan_single(global const unsigned* in, global unsigned* out, global volatile ulong* states,
                        global unsigned* started) {
  local unsigned tile[PADDED(TILE)], sums[BLOCK], number, nearest, before;
  const int t = get_local_id(0);
  if (t == 0) number = atomic_add(started, 1u), nearest = BLOCK, before = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  const int own = number;
  scan_tile(in + own * TILE, tile, sums);
  if (t == 0) states[own] = TOTAL | sums[BLOCK - 1];
  for (int other = own - 1 - t, found = BLOCK; found == BLOCK; other -= BLOCK) {
    ulong state = PREFIX;
    if (other >= 0)
      while (!(state = states[other])) {}
    if (state & PREFIX) atomic_min(&nearest, (unsigned)t);
    barrier(CLK_LOCAL_MEM_FENCE);
    found = nearest;
    if (t <= found) atomic_add(&before, (unsigned)state);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (t == 0) states[own] = PREFIX | (before + sums[BLOCK - 1]);
  store_tile(out + own * TILE, tile, before);
}
