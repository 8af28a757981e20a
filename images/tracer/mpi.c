/* MPI's collectives and blocking calls, through its profiling interface. */
#include <mpi.h>

#include "trace.h"

static uint64_t bytes(int count, MPI_Datatype type) {
  int size = 0;
  if (count > 0) PMPI_Type_size(type, &size);
  return (uint64_t)size * count;
}

static enum sequence on(MPI_Comm comm) { return comm == MPI_COMM_WORLD ? MPI_WORLD : UNORDERED; }

static void learn_rank(int result) {
  int rank, ranks;
  if (result != MPI_SUCCESS) return;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
  trace_set_rank(rank, ranks);
}

int MPI_Init(int* argc, char*** argv) {
  TRACE("MPI_Init", MPI_WORLD, 0, PMPI_Init(argc, argv), learn_rank(result));
  return result;
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  TRACE("MPI_Init", MPI_WORLD, 0, PMPI_Init_thread(argc, argv, required, provided), learn_rank(result));
  return result;
}

int MPI_Finalize(void) {
  TRACE("MPI_Finalize", MPI_WORLD, 0, PMPI_Finalize(), );
  trace_flush();
  return result;
}

/* A collective's `size` must be one that all ranks agree on, or 0. */
#define WRAP(name, sequence, size, parameters, arguments) \
  int name parameters {                                   \
    TRACE(#name, sequence, size, P##name arguments, );    \
    return result;                                        \
  }

#define REDUCTION(name)                                                                           \
  WRAP(name, on(comm), bytes(count, type),                                                        \
       (const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm), \
       (send, receive, count, type, op, comm))

#define BUFFERS const void *send, int sends, MPI_Datatype send_type, void *receive, int receives, MPI_Datatype type
#define BUFFER_ARGUMENTS send, sends, send_type, receive, receives, type

REDUCTION(MPI_Allreduce)
REDUCTION(MPI_Reduce_scatter_block)
REDUCTION(MPI_Scan)
REDUCTION(MPI_Exscan)
WRAP(MPI_Barrier, on(comm), 0, (MPI_Comm comm), (comm))
WRAP(MPI_Bcast, on(comm), bytes(count, type), (void* buffer, int count, MPI_Datatype type, int root, MPI_Comm comm),
     (buffer, count, type, root, comm))
WRAP(MPI_Reduce, on(comm), bytes(count, type),
     (const void* send, void* receive, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),
     (send, receive, count, type, op, root, comm))
WRAP(MPI_Allgather, on(comm), bytes(receives, type), (BUFFERS, MPI_Comm comm), (BUFFER_ARGUMENTS, comm))
WRAP(MPI_Alltoall, on(comm), bytes(receives, type), (BUFFERS, MPI_Comm comm), (BUFFER_ARGUMENTS, comm))
WRAP(MPI_Gather, on(comm), send == MPI_IN_PLACE ? bytes(receives, type) : bytes(sends, send_type),
     (BUFFERS, int root, MPI_Comm comm), (BUFFER_ARGUMENTS, root, comm))
WRAP(MPI_Scatter, on(comm), receive == MPI_IN_PLACE ? bytes(sends, send_type) : bytes(receives, type),
     (BUFFERS, int root, MPI_Comm comm), (BUFFER_ARGUMENTS, root, comm))
WRAP(MPI_Allgatherv, on(comm), 0,
     (const void* send, int sends, MPI_Datatype send_type, void* receive, const int receives[], const int offsets[],
      MPI_Datatype type, MPI_Comm comm),
     (send, sends, send_type, receive, receives, offsets, type, comm))
WRAP(MPI_Alltoallv, on(comm), 0,
     (const void* send, const int sends[], const int send_offsets[], MPI_Datatype send_type, void* receive,
      const int receives[], const int offsets[], MPI_Datatype type, MPI_Comm comm),
     (send, sends, send_offsets, send_type, receive, receives, offsets, type, comm))
WRAP(MPI_Reduce_scatter, on(comm), 0,
     (const void* send, void* receive, const int receives[], MPI_Datatype type, MPI_Op op, MPI_Comm comm),
     (send, receive, receives, type, op, comm))

WRAP(MPI_Send, UNORDERED, bytes(count, type),
     (const void* buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm),
     (buffer, count, type, to, tag, comm))
WRAP(MPI_Recv, UNORDERED, bytes(count, type),
     (void* buffer, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Status* status),
     (buffer, count, type, from, tag, comm, status))
WRAP(MPI_Sendrecv, UNORDERED, bytes(sends, send_type),
     (const void* send, int sends, MPI_Datatype send_type, int to, int send_tag, void* receive, int receives,
      MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Status* status),
     (send, sends, send_type, to, send_tag, receive, receives, type, from, tag, comm, status))
WRAP(MPI_Wait, UNORDERED, 0, (MPI_Request * request, MPI_Status* status), (request, status))
WRAP(MPI_Waitall, UNORDERED, 0, (int count, MPI_Request requests[], MPI_Status* statuses), (count, requests, statuses))
