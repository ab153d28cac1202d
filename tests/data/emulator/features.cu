// Small kernels, each for one feature of the emulator. All take an array of 256 integers, and a number.
#include <assert.h>
#include <cooperative_groups.h>
#include <stdio.h>

#define KERNEL(name) extern "C" __global__ void name(int* out, int n)
#define T (blockIdx.x * blockDim.x + threadIdx.x)

__constant__ int primes[4] = {2, 3, 5, 7};
__device__ int counter = 100;

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int twice(int x) { return 2 * x; }

KERNEL(calls) {
  int (*chosen)(int) = T % 3 == n ? twice : fibonacci;
  out[T] = chosen(T % 9);
}

KERNEL(spaces) {
  __shared__ int tile[128];
  int own[16];
  for (int i = 0; i < 16; i++) own[(i + n) % 16] = i * primes[T % 4];
  int* generic = n ? tile : out;
  generic[127 - threadIdx.x] = own[T % 16];
  __syncthreads();
  out[T] = tile[threadIdx.x] + counter;
}

KERNEL(diverges) {
  int steps = 0;
  for (int x = T + 1; x != 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
  out[T] = steps + 1000 * __reduce_max_sync(~0u, steps);
}

KERNEL(locks) {
  while (atomicCAS(out + 1, 0, 1)) {}
  __threadfence();
  *(volatile int*)out += T;
  __threadfence();
  atomicExch(out + 1, 0);
}

extern "C" __global__ void __cluster_dims__(2, 1, 1) swaps(int* out, int n) {
  __shared__ int tile[128];
  auto cluster = cooperative_groups::this_cluster();
  tile[threadIdx.x] = T;
  cluster.sync();
  out[T] = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[threadIdx.x];
  cluster.sync();
}

KERNEL(waits_for_the_next_block) {
  volatile int* flags = out;
  if (blockIdx.x == 0) while (!flags[T + 128]) {}
  flags[T] = n;
}

KERNEL(prints) {
  if (T == 130) printf("%d %5.2f %s %llx%%\n", -n, 1.5f, "text", 1ull << 40);
}

KERNEL(asserts) { assert(T != n); }

KERNEL(deadlocks) {
  if (threadIdx.x < 32) asm volatile("bar.sync 1, 128;");
  else asm volatile("bar.sync 2, 128;");
}

KERNEL(never_ends) {
  for (unsigned i = 0; i != n; i += 2) *(volatile int*)out = i;
}

KERNEL(overruns) { out[T + n] = 1; }

KERNEL(samples) { out[T] = tex1Dfetch<int>(n, T); }

KERNEL(reads_the_clock) { out[T] = clock(); }

// Its last read races with nothing that is kept.
KERNEL(fetches_too_much) {
  __shared__ int tile[256];
  tile[threadIdx.x] = T;
  __syncthreads();
  int sum = 0, next = tile[0];
  for (int i = 0; i < 128 * n; i++) sum += next, next = ((volatile int*)tile)[i + 1];
  out[T] = sum;
}

// Each tile of eight lanes has a mask of its own.
KERNEL(tiles) {
  unsigned mask = 255u << (T & 24);
  out[T] = (T / 8 + n) % 3 ? __reduce_add_sync(mask, T) + __popc(__ballot_sync(mask, T % 4)) : 0;
}

// The lanes' masks differ, though they run together.
KERNEL(groups) { out[T] = __reduce_add_sync(__match_any_sync(~0u, T % (3 + n)), T); }
