// Prints the nanoseconds that the host spends on a launch: of a kernel that has a winner, and of one that has
// none.
#include <algorithm>
#include <chrono>
#include <cstdio>

extern "C" __global__ void tuned(int* out, const int* in, int n) { out[threadIdx.x] = in[threadIdx.x] / n; }
extern "C" __global__ void untuned(int* out, const int* in, int n) { out[threadIdx.x] = in[threadIdx.x] % n; }

int main() {
  int *out, *in;
  cudaMalloc(&out, 128), cudaMalloc(&in, 128), cudaMemset(in, 1, 128);
  for (auto kernel : {tuned, untuned}) {
    double times[101];
    for (double& time : times) {  // so few at a time that the queue never fills
      cudaDeviceSynchronize();
      auto start = std::chrono::steady_clock::now();
      for (int index = 0; index < 200; index++) kernel<<<1, 32>>>(out, in, 7);
      time = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / 200;
    }
    std::sort(times, times + 101);
    printf("%.0f\n", times[50]);
  }
  return cudaDeviceSynchronize();
}
