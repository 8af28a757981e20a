// HIP's calls, on two devices. With an argument, it goes wrong in the way that the argument names.
#include <string>

#include "check.h"

__device__ int counter = 7;
__constant__ int factors[2];

__global__ void scale_counter(int* result) { *result = counter *= factors[1]; }

__global__ void wait_then_set(volatile int* go, int* result) {
  while (*go == 0) {
  }
  *result = 1;
}

__global__ void store(int* place) { *place = 1; }

__global__ void say_hello() { printf("hello %d\n", 1); }

__global__ void multiply_matrices(float* result) {
  using Four = float __attribute__((ext_vector_type(4)));
  *result = __builtin_amdgcn_mfma_f32_4x4x1f32(*result, 2, Four{}, 0, 0, 0)[0];
}

void each_device_has_its_own_variables() {
  for (int device = 0; device < 2; device++) {
    HIP(hipSetDevice(device));
    const int factor = device + 2;
    HIP(hipMemcpyToSymbol(factors, &factor, sizeof factor, sizeof factor));
    Shared<int> result(1);
    scale_counter<<<1, 1>>>(result.items);
    int copied = 0;
    HIP(hipMemcpyFromSymbol(&copied, counter, sizeof copied));
    EXPECT(copied == 7 * factor && result[0] == copied);
  }
}

void streams_keep_their_order() {
  hipStream_t first, second;
  hipEvent_t event;
  HIP(hipStreamCreateWithFlags(&first, hipStreamNonBlocking));
  HIP(hipStreamCreate(&second));
  HIP(hipEventCreate(&event));
  Shared<int> values(3);
  wait_then_set<<<1, 1, 0, first>>>(&values[0], &values[1]);
  HIP(hipEventRecord(event, first));
  HIP(hipStreamWaitEvent(second, event, 0));
  HIP(hipMemcpyAsync(&values[2], &values[1], sizeof(int), hipMemcpyDeviceToDevice, second));
  EXPECT(hipEventQuery(event) == hipErrorNotReady && hipStreamQuery(second) == hipErrorNotReady);
  __atomic_store_n(&values[0], 1, __ATOMIC_SEQ_CST);
  // The default stream waits for the second, which waits for the first.
  int copied = 0;
  HIP(hipMemcpy(&copied, &values[2], sizeof copied, hipMemcpyDeviceToHost));
  EXPECT(copied == 1);
  HIP(hipStreamDestroy(first));
  EXPECT(hipStreamSynchronize(first) == hipErrorInvalidHandle && hipGetLastError() == hipErrorInvalidHandle);
}

void mistakes_are_errors() {
  int* memory = nullptr;
  HIP(hipMalloc(&memory, 16));
  const int values[5] = {};
  EXPECT(hipMemcpy(memory, values, sizeof values, hipMemcpyHostToDevice) == hipErrorInvalidValue);
  EXPECT(hipSetDevice(2) == hipErrorInvalidDevice);
  store<<<1, 2000>>>(memory);
  EXPECT(hipGetLastError() == hipErrorInvalidConfiguration && hipGetLastError() == hipSuccess);
  HIP(hipFree(memory));
  EXPECT(hipFree(memory) == hipErrorInvalidValue);
  EXPECT(hipMalloc(&memory, u64{1} << 50) == hipErrorOutOfMemory);
}

void go_wrong(const std::string& how) {
  Shared<float> number(1);
  hipGraph_t graph;
  if (how == "host-pointer") store<<<1, 1>>>(new int);
  if (how == "freed") {
    int* memory = nullptr;
    HIP(hipMalloc(&memory, 16));
    HIP(hipFree(memory));
    store<<<1, 1>>>(memory);
  }
  if (how == "printf") say_hello<<<1, 1>>>();
  if (how == "instruction") multiply_matrices<<<1, 64>>>(number.items);
  if (how == "call") HIP(hipGraphCreate(&graph, 0));
  HIP(hipDeviceSynchronize());
}

int main(int argc, char** argv) {
  if (argc > 1) go_wrong(argv[1]);
  int devices = 0;
  HIP(hipGetDeviceCount(&devices));
  EXPECT(devices == 2);
  int groups = 0;
  int threads = 0;
  HIP(hipOccupancyMaxPotentialBlockSize(&groups, &threads, store, 0, 256));
  EXPECT(groups > 0 && threads == 256);
  each_device_has_its_own_variables();
  streams_keep_their_order();
  mistakes_are_errors();
  return finish();
}
