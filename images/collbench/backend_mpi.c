/* Collectives through MPI, on host memory. MPI's own errors abort the job. */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "collbench.h"

static int my_rank, all_ranks;

static int has_type(enum type type) { return type != HALF && type != BFLOAT16; }

static int has_operation(enum operation operation) { return operation != AVERAGE; }

static void open_mpi(int rank, int ranks, char* device, size_t device_size) {
  my_rank = rank;
  all_ranks = ranks;
  snprintf(device, device_size, "device cpu [host memory] MPI");
}

static void nothing(void) {}

static void* allocate(size_t size) {
  void* buffer = malloc(size + 1);
  if (!buffer) fail("cannot allocate %zu bytes", size);
  return buffer;
}

static void copy(void* to, const void* from, size_t size) { memcpy(to, from, size); }

static void start(struct call call, const void* send, void* receive) {
  const MPI_Datatype types[TYPES] = {
      [INT8] = MPI_INT8_T,   [UINT8] = MPI_UINT8_T,   [INT32] = MPI_INT32_T, [UINT32] = MPI_UINT32_T,
      [INT64] = MPI_INT64_T, [UINT64] = MPI_UINT64_T, [FLOAT] = MPI_FLOAT,   [DOUBLE] = MPI_DOUBLE};
  const MPI_Op operations[OPERATIONS] = {
      [SUM] = MPI_SUM, [PRODUCT] = MPI_PROD, [MAXIMUM] = MPI_MAX, [MINIMUM] = MPI_MIN};
  if (call.count > INT_MAX) fail("MPI cannot send %zu elements in one call", call.count);
  int count = (int)call.count, next = (my_rank + 1) % all_ranks, previous = (my_rank + all_ranks - 1) % all_ranks;
  MPI_Datatype type = types[call.type];
  MPI_Op operation = operations[call.operation];
  MPI_Comm world = MPI_COMM_WORLD;
  switch (call.collective) {
    case ALL_REDUCE: MPI_Allreduce(send, receive, count, type, operation, world); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(send, receive, count, type, operation, world); break;
    case ALL_GATHER: MPI_Allgather(send, count, type, receive, count, type, world); break;
    case ALL_TO_ALL: MPI_Alltoall(send, count, type, receive, count, type, world); break;
    case SEND_RECEIVE:
      MPI_Sendrecv(send, count, type, next, 0, receive, count, type, previous, 0, world, MPI_STATUS_IGNORE);
      break;
    default:
      if (my_rank == 0) copy(receive, send, call.count * size_of(call.type));
      MPI_Bcast(receive, count, type, 0, world);
  }
}

const struct backend mpi_backend = {.name = "mpi",
                                    .has_type = has_type,
                                    .has_operation = has_operation,
                                    .open = open_mpi,
                                    .close = nothing,
                                    .allocate = allocate,
                                    .release = free,
                                    .upload = copy,
                                    .download = copy,
                                    .start = start,
                                    .wait = nothing};
