// CUB's device-wide reductions, scans, selections and histograms.
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_run_length_encode.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <cub/device/device_select.cuh>

template <class T> void reduce_and_scan(void *scratch, size_t &bytes, T *in, T *out, int *index, int n) {
  cub::DeviceReduce::Sum(scratch, bytes, in, out, n);
  cub::DeviceReduce::Max(scratch, bytes, in, out, n);
  cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, n);
  cub::DeviceSegmentedReduce::Sum(scratch, bytes, in, out, n, index, index + 1);
}
template void reduce_and_scan(void *, size_t &, float *, float *, int *, int);
template void reduce_and_scan(void *, size_t &, double *, double *, int *, int);
template void reduce_and_scan(void *, size_t &, int *, int *, int *, int);
template void reduce_and_scan(void *, size_t &, short *, short *, int *, int);
template void reduce_and_scan(void *, size_t &, unsigned long long *, unsigned long long *, int *, int);

void select_and_count(void *scratch, size_t &bytes, float *x, int *keys, unsigned char *flags, int *count, int n) {
  cub::DeviceSelect::Flagged(scratch, bytes, x, flags, x + n, count, n);
  cub::DeviceSelect::Unique(scratch, bytes, keys, keys + n, count, n);
  cub::DeviceRunLengthEncode::Encode(scratch, bytes, keys, keys + n, keys + 2 * n, count, n);
  cub::DeviceHistogram::HistogramEven(scratch, bytes, x, count, 65, 0.0f, 1.0f, n);
  cub::DeviceHistogram::HistogramEven(scratch, bytes, flags, count, 257, 0, 256, n);
}
