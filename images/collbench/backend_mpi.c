/* Collectives through MPI, on host memory. MPI's own errors abort the job. */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "collbench.h"

static int my_rank;

static void open_mpi(int rank, int ranks, char *device, size_t device_size) {
  (void)ranks;
  my_rank = rank;
  snprintf(device, device_size, "device cpu [host memory] MPI");
}

static void nothing(void) {}

static float *allocate(size_t count) {
  float *buffer = malloc(count * sizeof *buffer + 1);
  if (!buffer) fail("cannot allocate %zu bytes", count * sizeof *buffer);
  return buffer;
}

static void release(float *buffer) { free(buffer); }

static void copy(float *to, const float *from, size_t count) { memcpy(to, from, count * sizeof *to); }

static void start(enum collective collective, const float *send, float *receive, size_t count) {
  if (count > INT_MAX) fail("MPI cannot send %zu elements in one call", count);
  switch (collective) {
    case ALL_REDUCE: MPI_Allreduce(send, receive, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); break;
    case ALL_GATHER: MPI_Allgather(send, count, MPI_FLOAT, receive, count, MPI_FLOAT, MPI_COMM_WORLD); break;
    case ALL_TO_ALL: MPI_Alltoall(send, count, MPI_FLOAT, receive, count, MPI_FLOAT, MPI_COMM_WORLD); break;
    case BROADCAST:
      if (my_rank == 0) copy(receive, send, count);
      MPI_Bcast(receive, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
      break;
  }
}

const struct backend mpi_backend = {
    .name = "mpi", .open = open_mpi, .close = nothing, .allocate = allocate, .release = release,
    .upload = copy, .download = copy, .start = start, .wait = nothing};
