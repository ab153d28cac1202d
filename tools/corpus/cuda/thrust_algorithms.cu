// Thrust's algorithms over several element types.
#include <thrust/adjacent_difference.h>
#include <thrust/binary_search.h>
#include <thrust/complex.h>
#include <thrust/count.h>
#include <thrust/execution_policy.h>
#include <thrust/gather.h>
#include <thrust/inner_product.h>
#include <thrust/merge.h>
#include <thrust/random.h>
#include <thrust/reduce.h>
#include <thrust/reverse.h>
#include <thrust/sequence.h>
#include <thrust/tabulate.h>
#include <thrust/transform.h>

struct Gaussian {
  __device__ float operator()(int i) const {
    thrust::minstd_rand engine(7);
    engine.discard(i);
    return thrust::normal_distribution<float>()(engine);
  }
};

struct Spiral {
  template <class T> __device__ T operator()(T z) const { return thrust::sqrt(thrust::exp(z) / (z + T(1))); }
};

template <class T> T algorithms(T *a, T *b, int *index, int n) {
  thrust::sequence(thrust::device, a, a + n);
  thrust::reverse(thrust::device, a, a + n);
  thrust::gather(thrust::device, index, index + n, a, b);
  thrust::lower_bound(thrust::device, a, a + n, b, b + n, index);
  thrust::adjacent_difference(thrust::device, a, a + n, b);
  return thrust::inner_product(thrust::device, a, a + n, b, T(0));
}
template float algorithms(float *, float *, int *, int);
template double algorithms(double *, double *, int *, int);
template long long algorithms(long long *, long long *, int *, int);

void others(float *x, int *keys, thrust::complex<float> *z, thrust::complex<double> *w, int n) {
  thrust::tabulate(thrust::device, x, x + n, Gaussian());
  thrust::transform(thrust::device, z, z + n, z, Spiral());
  thrust::transform(thrust::device, w, w + n, w, Spiral());
  thrust::merge(thrust::device, x, x + n, x + n, x + 2 * n, x + 2 * n);
  thrust::reduce_by_key(thrust::device, keys, keys + n, x, keys + n, x + n);
}
