// Host code around ../sgemm.cu. It knows nothing of subptx.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "../sgemm.cu"

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  exit(1);
}

static float* random_matrix(size_t count, unsigned seed) {
  std::minstd_rand generator(seed);
  std::uniform_real_distribution<float> values(-1, 1);
  std::vector<float> host(count);
  for (float& value : host) value = values(generator);
  float* device;
  check(cudaMalloc(&device, count * sizeof(float)));
  check(cudaMemcpy(device, host.data(), count * sizeof(float), cudaMemcpyHostToDevice));
  return device;
}

// Multiplies random matrices. Gives the milliseconds that one product takes, and a hash of the result's bits.
extern "C" void multiply(float* milliseconds, uint64_t* hash) {
  const int m = 4224, n = 2048, k = 1024, launches = 16;
  float *a = random_matrix((size_t)m * k, 1), *b = random_matrix((size_t)k * n, 2), *c;
  std::vector<uint32_t> result((size_t)m * n);
  check(cudaMalloc(&c, result.size() * sizeof(float)));
  check(cudaMemset(c, 0xff, result.size() * sizeof(float)));

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaEvent_t start, stop;
  check(cudaStreamCreate(&stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < launches; i++) sgemm<<<dim3(n / TILE, m / TILE), 256, 0, stream>>>(a, b, c, n, k);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&ready, graph));
  check(cudaEventCreate(&start));
  check(cudaEventCreate(&stop));
  check(cudaGraphLaunch(ready, stream));  // warms up
  check(cudaEventRecord(start, stream));
  check(cudaGraphLaunch(ready, stream));
  check(cudaEventRecord(stop, stream));
  check(cudaMemcpy(result.data(), c, result.size() * sizeof(float), cudaMemcpyDeviceToHost));
  check(cudaEventElapsedTime(milliseconds, start, stop));
  *milliseconds /= launches;

  *hash = 0xcbf29ce484222325;
  for (uint32_t bits : result) *hash = (*hash ^ bits) * 0x100000001b3;
  check(cudaGraphExecDestroy(ready));
  check(cudaGraphDestroy(graph));
  for (cudaEvent_t event : {start, stop}) check(cudaEventDestroy(event));
  check(cudaStreamDestroy(stream));
  for (float* matrix : {a, b, c}) check(cudaFree(matrix));
}
