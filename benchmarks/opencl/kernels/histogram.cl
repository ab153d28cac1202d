// A histogram too large for local memory. Each pass over the keys counts as many bins as fill half of
// the cache. The host defines CACHE_BYTES from what its API reports.
#ifndef CACHE_BYTES
#define CACHE_BYTES 4325376
#endif

kernel void histogram(global const unsigned* keys, global unsigned* bins, int count, int size) {
  const unsigned window = CACHE_BYTES / 2 / sizeof(unsigned);
  for (unsigned low = 0; low < size; low += window)
    for (int i = get_global_id(0); i < count; i += (int)get_global_size(0)) {
      const unsigned key = keys[i];
      if (key - low < window) atomic_add(bins + key, 1u);
    }
}
