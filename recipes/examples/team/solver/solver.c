// Adds up the numbers to 1000, with a share for each rank.
#include <mpi.h>
#include <stdio.h>

long sum_of_share(long last, int share, int shares);

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  long total = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const long own = sum_of_share(1000, rank, ranks);
  MPI_Allreduce(&own, &total, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
  if (rank == 0) printf("solver %s: %d ranks, total %ld\n", VERSION, ranks, total);
  return MPI_Finalize();
}
