// A program of two source files, so with two bundles: compile this with -DSECOND, and without.
// hip_runtime.h takes much longer to compile.
#include <hip/hip_runtime_api.h>

#include <cstdio>

#ifdef SECOND

__global__ void add_second(int* sum) { *sum += 2; }

void launch_second(int* sum) { add_second<<<1, 1>>>(sum); }

#else

__global__ void set_first(int* sum) { *sum = 40; }

void launch_second(int* sum);

int main() {
  int* sum = nullptr;
  hipDeviceProp_t properties;
  if (hipMallocManaged(&sum, sizeof *sum) != hipSuccess) return 1;
  set_first<<<1, 1>>>(sum);
  launch_second(sum);
  if (hipDeviceSynchronize() != hipSuccess || hipGetDeviceProperties(&properties, 0) != hipSuccess) return 1;
  std::printf("%d on %s\n", *sum, properties.name);
}

#endif
