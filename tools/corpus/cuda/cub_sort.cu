// CUB's device-wide sorts.
#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>

struct Less {
  template <class T> __device__ bool operator()(T a, T b) const { return a < b; }
};

void sort(void *scratch, size_t &bytes, float *x, int *values, unsigned long long *wide, double *d, int n) {
  cub::DeviceRadixSort::SortPairs(scratch, bytes, x, x + n, values, values + n, n);
  cub::DeviceRadixSort::SortKeysDescending(scratch, bytes, wide, wide + n, n);
  cub::DeviceMergeSort::SortKeys(scratch, bytes, d, n, Less());
  cub::DeviceMergeSort::SortPairs(scratch, bytes, values, x, n, Less());
}
