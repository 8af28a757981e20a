/* An RCCL program in which the last rank makes one call too few: an all-reduce, or with `send`, a send. */
#include <mpi.h>
#include <rccl/rccl.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  int rank, ranks;
  ncclUniqueId id;
  ncclComm_t comm;
  float* values;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (rank == 0) ncclGetUniqueId(&id);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  if (hipSetDevice(rank) || ncclCommInitRank(&comm, ranks, id, rank) || hipMalloc((void**)&values, 4096)) return 1;
  ncclAllToAll(values, values + 512, 1, ncclFloat, comm, NULL);
  for (int step = 1; step <= 3; step++) {
    int is_short = rank == ranks - 1 && step == 3;
    if (argc > 1 && !strcmp(argv[1], "send")) {
      ncclGroupStart();
      if (!is_short) ncclSend(values, 1, ncclFloat, (rank + 1) % ranks, comm, NULL);
      ncclRecv(values + 512, 1, ncclFloat, (rank + ranks - 1) % ranks, comm, NULL);
      ncclGroupEnd();
    } else if (!is_short) {
      ncclAllReduce(values, values, 8, ncclFloat, ncclSum, comm, NULL);
    }
    if (step == 3) puts("hanging");
    fflush(stdout);
    hipStreamSynchronize(NULL);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
