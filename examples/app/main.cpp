#include <cinttypes>
#include <cstdio>

extern "C" void multiply(float* milliseconds, uint64_t* hash);

int main() {
  float milliseconds;
  uint64_t hash;
  multiply(&milliseconds, &hash);
  printf("%.4f ms, hash %016" PRIx64 "\n", milliseconds, hash);
}
