// What the example programs share: random arrays, a timer, and a checksum that any changed bit changes.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

// The program's one argument, which is optional.
inline int argument(int argc, char** argv, int usual) { return argc > 1 ? atoi(argv[1]) : usual; }

// Numbers from 0 up to `limit`, on the GPU. They are the same on every run.
template <class T>
T* random_array(size_t count, double limit = 1) {
  static uint64_t state = 1;
  std::vector<T> values(count);
  for (T& value : values) value = T(((state = state * 6364136223846793005 + 1) >> 40) * (limit / (1 << 24)));
  T* array;
  cudaMalloc(&array, count * sizeof(T));
  cudaMemcpy(array, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
  return array;
}

// Launch 20 times. The time goes to standard error, and the output's checksum to standard output.
template <class T, class Launch>
int run(const T* output, size_t count, Launch launch) {
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end);
  for (int index = 0; index < 20; index++) {
    if (index == 10) cudaEventRecord(start);
    launch();
  }
  cudaEventRecord(end);
  std::vector<uint32_t> words(count * sizeof(T) / 4);
  cudaMemcpy(words.data(), output, 4 * words.size(), cudaMemcpyDeviceToHost);
  uint64_t checksum = 0;
  for (uint32_t word : words) checksum = checksum * 1000003 + word;
  float milliseconds = 0;
  cudaEventElapsedTime(&milliseconds, start, end);
  cudaError_t error = cudaGetLastError();
  fprintf(stderr, "%.1f us for each launch; %s\n", 100 * milliseconds, cudaGetErrorString(error));
  printf("checksum %016llx\n", (unsigned long long)checksum);
  return error != cudaSuccess;
}
