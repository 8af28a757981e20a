/* Collectives through RCCL, with one GPU for each rank. */
#include <hip/hip_runtime_api.h>
#include <mpi.h>
#include <rccl/rccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "collbench.h"

static ncclComm_t communicator;
static hipStream_t stream;

static void check_hip(hipError_t result, const char *call) {
  if (result != hipSuccess) fail("%s: '%s'", call, hipGetErrorString(result));
}

static void check_rccl(ncclResult_t result, const char *call) {
  if (result != ncclSuccess) fail("%s: '%s'", call, ncclGetErrorString(result));
}

#define HIP(function, ...) check_hip(function(__VA_ARGS__), #function)
#define RCCL(function, ...) check_rccl(function(__VA_ARGS__), #function)

static void open_rccl(int rank, int ranks, char *device, size_t device_size) {
  MPI_Comm host;
  int local_rank, gpus, version;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank);
  MPI_Comm_free(&host);

  HIP(hipGetDeviceCount, &gpus);
  const char *chosen = getenv("NCCL_TESTS_DEVICE");
  int gpu = chosen ? atoi(chosen) : local_rank;
  if (gpu >= gpus) fail("invalid device ordinal: rank %d needs GPU %d of %d", rank, gpu, gpus);
  HIP(hipSetDevice, gpu);
  HIP(hipStreamCreate, &stream);

  ncclUniqueId id;
  if (rank == 0) RCCL(ncclGetUniqueId, &id);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  RCCL(ncclCommInitRank, &communicator, ranks, id, rank);

  char bus[32], name[64];
  HIP(hipDeviceGetPCIBusId, bus, sizeof bus, gpu);
  HIP(hipDeviceGetName, name, sizeof name, gpu);
  RCCL(ncclGetVersion, &version);
  snprintf(device, device_size, "device %2d [%s] %s, RCCL %d", gpu, bus, name, version);
}

static void close_rccl(void) {
  RCCL(ncclCommDestroy, communicator);
  HIP(hipStreamDestroy, stream);
}

static float *allocate(size_t count) {
  void *buffer;
  HIP(hipMalloc, &buffer, count * sizeof(float) + 1);
  return buffer;
}

static void release(float *buffer) { HIP(hipFree, buffer); }

static void upload(float *buffer, const float *host, size_t count) {
  HIP(hipMemcpy, buffer, host, count * sizeof *host, hipMemcpyHostToDevice);
}

static void download(float *host, const float *buffer, size_t count) {
  HIP(hipMemcpy, host, buffer, count * sizeof *host, hipMemcpyDeviceToHost);
}

static void start(enum collective collective, const float *send, float *receive, size_t count) {
  switch (collective) {
    case ALL_REDUCE: RCCL(ncclAllReduce, send, receive, count, ncclFloat, ncclSum, communicator, stream); break;
    case ALL_GATHER: RCCL(ncclAllGather, send, receive, count, ncclFloat, communicator, stream); break;
    case BROADCAST: RCCL(ncclBroadcast, send, receive, count, ncclFloat, 0, communicator, stream); break;
    case ALL_TO_ALL: RCCL(ncclAllToAll, send, receive, count, ncclFloat, communicator, stream); break;
  }
}

static void wait_for_stream(void) { HIP(hipStreamSynchronize, stream); }

const struct backend rccl_backend = {
    .name = "rccl", .open = open_rccl, .close = close_rccl, .allocate = allocate, .release = release,
    .upload = upload, .download = download, .start = start, .wait = wait_for_stream};
