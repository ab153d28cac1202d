// Kernels that take every kind of argument, and that fail in every way.
struct Affine { char shift; const float* in; float scale[2]; };
struct alignas(64) TensorMap { unsigned long long opaque[16]; };
__constant__ float offsets[4];

extern "C" __global__ void saxpy(float* y, const float* x, float a, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

extern "C" __global__ void affine(float* out, Affine f) {
  const int i = threadIdx.x;
  out[i] = f.in[i] * (i % 2 ? f.scale[1] : f.scale[0]) + f.shift + offsets[i % 4];
}

extern "C" __global__ void geometry(unsigned* out) {
  unsigned rank, shared_bytes;
  asm("mov.u32 %0, %%cluster_ctarank; mov.u32 %1, %%dynamic_smem_size;" : "=r"(rank), "=r"(shared_bytes));
  out[blockIdx.x] = shared_bytes + rank;
}

// Copies the 4x8 box at row 2, column 8.
extern "C" __global__ void box(float* out, const __grid_constant__ TensorMap map) {
  __shared__ alignas(128) float tile[32];
  __shared__ unsigned long long arrived;
  const unsigned to = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrived);
  if (threadIdx.x == 0)
    asm volatile("{ .reg .pred p; mbarrier.init.shared.b64 [%2], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%2], 128;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {8, 2}], [%2];"
                 "again: mbarrier.try_wait.parity.shared.b64 p, [%2], 0; @!p bra again; }"
                 :: "r"(to), "l"(&map), "r"(barrier) : "memory");
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];
}

// Returns at once if *flag is not 0, faults if flag is null, and otherwise spins.
extern "C" __global__ void spin(volatile int* flag) {
  while (*flag == 0) {}
}
