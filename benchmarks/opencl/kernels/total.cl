// The sum of an array, by as many work-items as the device holds at once. The host defines THREADS from
// what its API reports, and any others leave at once.
#ifndef THREADS
#define THREADS 135168
#endif

kernel void total(global const unsigned* in, global unsigned* out, int count) {
  local unsigned shared;
  const int first = get_global_id(0);
  if (first >= THREADS) return;
  if (get_local_id(0) == 0) shared = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  unsigned sum = 0;
#pragma unroll 1
  for (int i = first; i < count; i += THREADS) sum += in[i];
  atomic_add(&shared, sum);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (get_local_id(0) == 0) atomic_add(out, shared);
}
