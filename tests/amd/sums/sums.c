/* Checks an all-reduce on two GPUs of one process. It needs no MPI, like the rccl-tests that AMD ships. */
#include <hip/hip_runtime_api.h>
#include <rccl/rccl.h>
#include <stdio.h>
#include <stdlib.h>

enum { GPUS = 2, MOST_ELEMENTS = 100000 };

#define REQUIRE(call)                                    \
  do {                                                   \
    int status = (call);                                 \
    if (status != 0) {                                   \
      printf("%s gives the status %d\n", #call, status); \
      exit(1);                                           \
    }                                                    \
  } while (0)

static float on_host[MOST_ELEMENTS];

static float sent_by(int gpu, int index) { return (float)(index % 1000 * (gpu + 1) + gpu); }

static int count_wrong(ncclComm_t* communicators, int elements) {
  const size_t size = elements * sizeof(float);
  void* buffers[GPUS];
  hipStream_t streams[GPUS];
  for (int gpu = 0; gpu < GPUS; gpu++) {
    for (int index = 0; index < elements; index++) on_host[index] = sent_by(gpu, index);
    REQUIRE(hipSetDevice(gpu));
    REQUIRE(hipStreamCreate(&streams[gpu]));
    REQUIRE(hipMalloc(&buffers[gpu], size));
    REQUIRE(hipMemcpy(buffers[gpu], on_host, size, hipMemcpyHostToDevice));
  }

  REQUIRE(ncclGroupStart());
  for (int gpu = 0; gpu < GPUS; gpu++) {
    REQUIRE(ncclAllReduce(buffers[gpu], buffers[gpu], elements, ncclFloat, ncclSum, communicators[gpu], streams[gpu]));
  }
  REQUIRE(ncclGroupEnd());

  int wrong = 0;
  for (int gpu = 0; gpu < GPUS; gpu++) {
    REQUIRE(hipSetDevice(gpu));
    REQUIRE(hipStreamSynchronize(streams[gpu]));
    REQUIRE(hipMemcpy(on_host, buffers[gpu], size, hipMemcpyDeviceToHost));
    for (int index = 0; index < elements; index++) wrong += on_host[index] != sent_by(0, index) + sent_by(1, index);
  }
  return wrong;
}

int main(void) {
  ncclComm_t communicators[GPUS];
  REQUIRE(ncclCommInitAll(communicators, GPUS, NULL));
  int wrong = 0;
  for (int elements = 10; elements <= MOST_ELEMENTS; elements *= 100) wrong += count_wrong(communicators, elements);
  for (int gpu = 0; gpu < GPUS; gpu++) REQUIRE(ncclCommDestroy(communicators[gpu]));

  hipDeviceProp_t properties;
  REQUIRE(hipGetDeviceProperties(&properties, 0));
  printf("%d sums are wrong on %s\n", wrong, properties.name);
  return wrong > 0;
}
