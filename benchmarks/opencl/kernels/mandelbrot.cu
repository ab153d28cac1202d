// Escape times of the Mandelbrot set, one pixel to a thread.
extern "C" __global__ void mandelbrot(int* steps, int side, int limit) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  const float cx = 3.0f * column / side - 2.0f, cy = 3.0f * row / side - 1.5f;
  float x = 0, y = 0;
  int step = 0;
  while (step < limit && x * x + y * y < 4.0f) {
    const float next = x * x - y * y + cx;
    y = 2.0f * x * y + cy;
    x = next;
    step++;
  }
  steps[row * side + column] = step;
}
