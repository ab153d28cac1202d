// One kernel for each way of reaching memory, and each way of being launched. All divide by their parameter
// n. It prints a checksum of what they wrote.
#include <cooperative_groups.h>
#include <cuda.h>

#include <string>
#include <thread>

#include "../../examples/programs/program.h"

#define KERNEL(name, ...) extern "C" __global__ void name(int* out, int n, ##__VA_ARGS__)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
#define ADD(value) out[INDEX] = 3 * out[INDEX] + (value) / n
constexpr int BLOCKS = 64, THREADS = 128, COUNT = BLOCKS * THREADS;

__constant__ int weights[4];
__constant__ const int* constant_pointer;
__device__ int history[COUNT];
struct Link {
  const Link* next;
  const int* values;
};

KERNEL(with_constants) { ADD(weights[INDEX % 4] + constant_pointer[INDEX]); }
KERNEL(with_variable) { ADD(history[INDEX] += 1001); }
KERNEL(with_stored_pointers, Link link) { ADD(link.next->next->values[INDEX]); }
KERNEL(from_a_pool, const int* in) { ADD(in[INDEX]); }
KERNEL(from_virtual_memory, const int* in) { ADD(in[INDEX * 127]); }
KERNEL(from_managed_memory, const int* in) { ADD(in[INDEX]); }
KERNEL(on_a_thread) { ADD(int(INDEX)); }
KERNEL(in_a_graph, const int* in) { ADD(in[INDEX]); }
KERNEL(in_a_child_process) { ADD(int(INDEX)); }

KERNEL(with_large_shared_memory) {
  extern __shared__ int tile[];
  tile[20000 + threadIdx.x] = INDEX;
  __syncthreads();
  ADD(tile[20000 + (threadIdx.x ^ 33)]);
}

KERNEL(cooperative, int* scratch) {
  scratch[INDEX] = out[INDEX];
  cooperative_groups::this_grid().sync();
  ADD(scratch[COUNT - 1 - INDEX]);
}

KERNEL(in_clusters) { ADD(100 * int(cooperative_groups::this_cluster().block_rank())); }

KERNEL(with_a_tensor_map, const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(128) int tile[THREADS];
  __shared__ uint64_t barrier;
  unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&barrier);
  if (!threadIdx.x)
    asm volatile(
        "mbarrier.init.shared.b64 [%1], 1; fence.proxy.async;"
        "mbarrier.arrive.expect_tx.shared.b64 _, [%1], 512;"
        "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3}], "
        "[%1];" ::"r"(to),
        "r"(at), "l"(&map), "r"(blockIdx.x * THREADS)
        : "memory");
  __syncthreads();
  asm volatile("{.reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W;}" ::"r"(at)
               : "memory");
  ADD(tile[threadIdx.x]);
}

// These cannot be replayed.
KERNEL(from_host_memory, const int* in) { ADD(in[INDEX]); }
KERNEL(from_a_texture, cudaTextureObject_t texture) { ADD(tex1Dfetch<int>(texture, INDEX)); }

// This one can, but gives other bits each time.
extern "C" __global__ void unrepeatable(long* out) { out[INDEX] = clock64(); }

// Two mappings, side by side in one reserved range.
int* virtual_array() {
  size_t page = 2 << 20;
  CUdeviceptr start;
  CUmemAllocationProp memory = {
      CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE}};
  CUmemAccessDesc access = {memory.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  cuMemAddressReserve(&start, 8 * page, 0, 0, 0);
  for (int part = 1; part < 3; part++) {
    CUmemGenericAllocationHandle handle;
    cuMemCreate(&handle, page, &memory, 0);
    cuMemMap(start + part * page, page, 0, handle, 0);
  }
  cuMemSetAccess(start + page, 2 * page, &access, 1);
  cudaMemcpy((void*)(start + page), random_array<int>(page / 2, 1e6), 2 * page, cudaMemcpyDeviceToDevice);
  return (int*)(start + page);
}

template <class T>
T* on_the_gpu(T value) {
  T* copy;
  cudaMalloc(&copy, sizeof value), cudaMemcpy(copy, &value, sizeof value, cudaMemcpyHostToDevice);
  return copy;
}

int main(int argc, char** argv) {
  int n = 7, *out = random_array<int>(COUNT, 1e3), *in = random_array<int>(COUNT, 1e6);
  if (argc > 1) return run(out, COUNT, [&] { in_a_child_process<<<BLOCKS, THREADS>>>(out, n); });
  if (system((std::string(argv[0]) + " child").c_str())) return 1;

  cudaStream_t stream;
  cudaStreamCreate(&stream);
  int *pooled, *managed, *pinned, *mapped = virtual_array(), *scratch = random_array<int>(COUNT);
  cudaMallocAsync(&pooled, 4 * COUNT, stream), cudaMallocManaged(&managed, 4 * COUNT),
      cudaMallocHost(&pinned, 4 * COUNT);
  cudaDeviceSynchronize();
  for (int* array : {pooled, managed, pinned}) cudaMemcpy(array, in, 4 * COUNT, cudaMemcpyDefault);
  long* clocks = random_array<long>(COUNT);
  Link link = {on_the_gpu(Link{on_the_gpu(Link{nullptr, random_array<int>(COUNT, 1e6)})})};
  cudaMemcpyToSymbol(constant_pointer, &in, sizeof in);
  cudaFuncSetAttribute(with_large_shared_memory, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000);

  CUtensorMap map;
  cuuint64_t length = COUNT;
  cuuint32_t box = THREADS, step = 1;
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 1, random_array<int>(COUNT, 1e6), &length,
                         &length, &box, &step, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                         CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  cudaTextureObject_t texture;
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  cudaTextureDesc sampling = {};
  resource.res.linear = {in, cudaCreateChannelDesc<int>(), 4 * COUNT};
  cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);

  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  in_a_graph<<<BLOCKS, THREADS, 0, stream>>>(out, n, in);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {2, 1, 1};
  cudaLaunchConfig_t config = {dim3(BLOCKS), dim3(THREADS), 0, stream, &cluster, 1};
  void* arguments[] = {&out, &n, &scratch};
  int values[4] = {1000, 2000, 3000, 4000};

  return run(out, COUNT, [&] {
    values[1] += 555;
    cudaMemcpyToSymbol(weights, values, sizeof values);
    cudaDeviceSynchronize();
    with_constants<<<BLOCKS, THREADS, 0, stream>>>(out, n);
    with_variable<<<BLOCKS, THREADS, 0, stream>>>(out, n);
    with_stored_pointers<<<BLOCKS, THREADS, 0, stream>>>(out, n, link);
    from_a_pool<<<BLOCKS, THREADS, 0, stream>>>(out, n, pooled);
    from_virtual_memory<<<BLOCKS, THREADS, 0, stream>>>(out, n, mapped);
    from_managed_memory<<<BLOCKS, THREADS, 0, stream>>>(out, n, managed);
    with_large_shared_memory<<<BLOCKS, THREADS, 100000, stream>>>(out, n);
    with_a_tensor_map<<<BLOCKS, THREADS, 0, stream>>>(out, n, map);
    from_host_memory<<<BLOCKS, THREADS, 0, stream>>>(out, n, pinned);
    from_a_texture<<<BLOCKS, THREADS, 0, stream>>>(out, n, texture);
    unrepeatable<<<BLOCKS, THREADS, 0, stream>>>(clocks);
    cudaLaunchCooperativeKernel((void*)cooperative, BLOCKS, THREADS, arguments, 0, stream);
    cudaLaunchKernelEx(&config, in_clusters, out, n);
    cudaGraphLaunch(executable, stream);
    cudaDeviceSynchronize();
    std::thread([&] { on_a_thread<<<BLOCKS, THREADS>>>(out, n), cudaDeviceSynchronize(); }).join();
    int last;  // the host's view of a variable that the kernels change
    cudaMemcpyFromSymbol(&last, history, sizeof last);
    values[2] = last;
  });
}
