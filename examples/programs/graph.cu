// A CUDA graph of three stencil steps, which is recorded once and launched many times.
#include "program.h"

__global__ void diffuse(float* out, const float* in, int width, int height) {
  int index = blockIdx.x * blockDim.x + threadIdx.x, x = index % width, y = index / width;
  if (y >= height) return;
  float across = in[y * width + (x + 1) % width] + in[y * width + (x + width - 1) % width];
  float along = in[(y + 1) % height * width + x] + in[(y + height - 1) % height * width + x];
  out[index] = 0.6f * in[index] + 0.1f * (across + along);
}

int main(int argc, char** argv) {
  int width = argument(argc, argv, 3000), height = 2000, count = width * height;
  float* fields[] = {random_array<float>(count), random_array<float>(count), random_array<float>(count)};
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  for (int step = 0; step < 3; step++)
    diffuse<<<(count + 255) / 256, 256, 0, stream>>>(fields[(step + 1) % 3], fields[step], width, height);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph);
  return run(fields[0], count, [&] { cudaGraphLaunch(executable, stream); });
}
