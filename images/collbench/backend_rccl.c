/* Collectives through RCCL, with one GPU for each rank. */
#include <hip/hip_runtime_api.h>
#include <mpi.h>
#include <rccl/rccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "collbench.h"

/* RCCL 2.28 renamed it, and warns at each call of the old name. */
#if NCCL_VERSION_CODE < 22800
#define ncclAlltoAll ncclAllToAll
#endif

static int my_rank, all_ranks;
static ncclComm_t communicator;
static hipStream_t stream;

static void check_hip(hipError_t result, const char* call) {
  if (result != hipSuccess) fail("%s: '%s'", call, hipGetErrorString(result));
}

static void check_rccl(ncclResult_t result, const char* call) {
  if (result != ncclSuccess) fail("%s: '%s'", call, ncclGetErrorString(result));
}

#define HIP(function, ...) check_hip(function(__VA_ARGS__), #function)
#define RCCL(function, ...) check_rccl(function(__VA_ARGS__), #function)

static int has_type(enum type type) { return type < TYPES; }

static int has_operation(enum operation operation) { return operation < OPERATIONS; }

static void open_rccl(int rank, int ranks, char* device, size_t device_size) {
  my_rank = rank;
  all_ranks = ranks;
  MPI_Comm host;
  int local_rank, gpus, version;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank);
  MPI_Comm_free(&host);

  HIP(hipGetDeviceCount, &gpus);
  const char* chosen = getenv("NCCL_TESTS_DEVICE");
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

static void* allocate(size_t size) {
  void* buffer;
  HIP(hipMalloc, &buffer, size + 1);
  return buffer;
}

static void release(void* buffer) { HIP(hipFree, buffer); }

static void upload(void* buffer, const void* host, size_t size) {
  HIP(hipMemcpy, buffer, host, size, hipMemcpyHostToDevice);
}

static void download(void* host, const void* buffer, size_t size) {
  HIP(hipMemcpy, host, buffer, size, hipMemcpyDeviceToHost);
}

static void start(struct call call, const void* send, void* receive) {
  static const ncclDataType_t types[TYPES] = {
      [INT8] = ncclInt8,     [UINT8] = ncclUint8,      [INT32] = ncclInt32, [UINT32] = ncclUint32,
      [INT64] = ncclInt64,   [UINT64] = ncclUint64,    [HALF] = ncclHalf,   [FLOAT] = ncclFloat,
      [DOUBLE] = ncclDouble, [BFLOAT16] = ncclBfloat16};
  static const ncclRedOp_t operations[OPERATIONS] = {
      [SUM] = ncclSum, [PRODUCT] = ncclProd, [MAXIMUM] = ncclMax, [MINIMUM] = ncclMin, [AVERAGE] = ncclAvg};
  ncclDataType_t type = types[call.type];
  ncclRedOp_t operation = operations[call.operation];
  size_t count = call.count;
  switch (call.collective) {
    case ALL_REDUCE: RCCL(ncclAllReduce, send, receive, count, type, operation, communicator, stream); break;
    case REDUCE_SCATTER: RCCL(ncclReduceScatter, send, receive, count, type, operation, communicator, stream); break;
    case ALL_GATHER: RCCL(ncclAllGather, send, receive, count, type, communicator, stream); break;
    case ALL_TO_ALL: RCCL(ncclAlltoAll, send, receive, count, type, communicator, stream); break;
    case SEND_RECEIVE:
      RCCL(ncclGroupStart);
      RCCL(ncclSend, send, count, type, (my_rank + 1) % all_ranks, communicator, stream);
      RCCL(ncclRecv, receive, count, type, (my_rank + all_ranks - 1) % all_ranks, communicator, stream);
      RCCL(ncclGroupEnd);
      break;
    default: RCCL(ncclBroadcast, send, receive, count, type, 0, communicator, stream);
  }
}

static void wait_for_stream(void) { HIP(hipStreamSynchronize, stream); }

const struct backend rccl_backend = {.name = "rccl",
                                     .has_type = has_type,
                                     .has_operation = has_operation,
                                     .open = open_rccl,
                                     .close = close_rccl,
                                     .allocate = allocate,
                                     .release = release,
                                     .upload = upload,
                                     .download = download,
                                     .start = start,
                                     .wait = wait_for_stream};
