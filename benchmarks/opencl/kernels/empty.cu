// Nothing: what is left is the cost of a launch.
extern "C" __global__ void empty(int unused) {}
