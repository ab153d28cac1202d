// The README's example: 128x128x8 tiles, 8x8 per thread.
#define sgemm sgemm_8x8
#include "../../examples/sgemm.cu"
