// For all that the compiler knows, `out` overlaps the inputs, so each trip stores its sum before the next
// loads.
#include "../program.h"

__global__ void matrix_vector(float* out, const float* matrix, const float* vector, int rows) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  for (int row = 0; row < rows; row++) out[column] += matrix[row * 8192 + column] * vector[row];
}

int main(int argc, char** argv) {
  int rows = argument(argc, argv, 512);
  float *out = random_array<float>(8192), *matrix = random_array<float>(rows * 8192);
  float* vector = random_array<float>(rows);
  return run(out, 8192, [&] { matrix_vector<<<64, 128>>>(out, matrix, vector, rows); });
}
