// The kernel of the extension. It knows nothing of subptx.
#include "../sgemm.cu"

void launch_sgemm(const float* a, const float* b, float* c, int m, int n, int k, cudaStream_t stream) {
  sgemm<<<dim3(n / TILE, m / TILE), 256, 0, stream>>>(a, b, c, n, k);
}
