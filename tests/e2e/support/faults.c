/* An MPI program in which one rank goes wrong, in the way that its argument names, at the fourth step. That is
 * rank 2, or the last of fewer. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#if __has_include(<rccl/rccl.h>)
#include <rccl/rccl.h>
#endif

static void write_through(volatile int* pointer) { *pointer = 1; }

static void wait_for_ever(void) {
  puts("hanging");
  fflush(stdout);
  for (;;) pause();
}

int main(int argc, char** argv) {
  int rank, ranks;
  double value = 1;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int step = 1; step <= 5; step++) {
    const char* fault = rank == (ranks > 2 ? 2 : ranks - 1) && step == 4 ? argv[1] : "";
    if (!strcmp(fault, "segfault")) write_through(NULL);
    if (!strcmp(fault, "sigkill")) raise(SIGKILL);
    if (!strcmp(fault, "exit137")) exit(137);
    if (!strcmp(fault, "exit139")) exit(139);
    if (!strcmp(fault, "stubborn")) signal(SIGTERM, SIG_IGN);
    if (!strcmp(fault, "stubborn") || !strcmp(fault, "hang")) wait_for_ever();
    while (!strcmp(fault, "hog")) memset(malloc(1 << 24), 1, 1 << 24);
    if (!strcmp(fault, "mismatch")) MPI_Bcast(&value, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
#if __has_include(<rccl/rccl.h>)
    /* With no GPU there is no communicator, and the real RCCL answers with an error. */
    if (!strcmp(fault, "rccl"))
      printf("RCCL said %d\n", ncclAllReduce(&value, &value, 100, ncclFloat, ncclSum, NULL, NULL));
#endif
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
