#include <hip/hip_runtime.h>

#ifdef __HIP_DEVICE_COMPILE__
#include "device.h"
#else
#define VALUE 0
#endif

__global__ void fill(int* out) { *out = VALUE; }
