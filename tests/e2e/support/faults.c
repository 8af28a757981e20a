/* An MPI program in which rank 2 goes wrong, in the way that its argument names, at the fourth step. */
#include <mpi.h>
#include <rccl/rccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  int rank;
  double value = 1;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int step = 1; step <= 5; step++) {
    const char* fault = rank == 2 && step == 4 ? argv[1] : "";
    if (!strcmp(fault, "segfault")) raise(SIGSEGV);
    if (!strcmp(fault, "sigkill")) raise(SIGKILL);
    if (!strcmp(fault, "exit137")) exit(137);
    if (!strcmp(fault, "exit139")) exit(139);
    if (!strcmp(fault, "stubborn")) signal(SIGTERM, SIG_IGN);
    if (!strcmp(fault, "stubborn") || !strcmp(fault, "hang")) {
      puts("hanging");
      fflush(stdout);
      for (;;) pause();
    }
    while (!strcmp(fault, "hog")) memset(malloc(1 << 24), 1, 1 << 24);
    if (!strcmp(fault, "mismatch")) MPI_Bcast(&value, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    /* With no GPU there is no communicator, and the real RCCL answers with an error. */
    if (!strcmp(fault, "rccl"))
      printf("RCCL said %d\n", ncclAllReduce(&value, &value, 100, ncclFloat, ncclSum, NULL, NULL));
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
