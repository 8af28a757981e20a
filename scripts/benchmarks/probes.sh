# shellcheck shell=bash
# The stack that `tracer` and `compare` measure: the quickstart with two small MPI programs, in a temporary folder.

: "${rocstack:?}"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit

"$rocstack" init >/dev/null
mkdir recipes/own
cat >recipes/own/calls.c <<'END'
#include <mpi.h>
#include <stdio.h>

/* The nanoseconds that the cheapest collective takes: one rank has nobody to wait for. */
int main(int argc, char **argv) {
  enum { CALLS = 5000000 };
  int value = 0;
  MPI_Init(&argc, &argv);
  double started = MPI_Wtime();
  for (int i = 0; i < CALLS; i++) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("%.1f\n", (MPI_Wtime() - started) * 1e9 / CALLS);
  return MPI_Finalize();
}
END
cat >recipes/own/twice.c <<'END'
#include <mpi.h>

/* Makes each all-reduce take twice its time. */
int MPI_Allreduce(const void *send, void *receive, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  if (send != MPI_IN_PLACE) PMPI_Allreduce(send, receive, count, type, op, comm);
  return PMPI_Allreduce(send, receive, count, type, op, comm);
}
END
sed '/^image:/,$d' recipes/quickstart.yaml >recipes/measure.yaml
cat >>recipes/measure.yaml <<'END'
  own:
    prefix: /opt/own
    needs: [collbench, tracer]
    build_packages: *compiler
    sources: {own: {path: own}}
    run: mpicc -O2 calls.c -o $PREFIX/calls && mpicc -O2 -shared -fPIC twice.c -o $PREFIX/twice.so
bench:
  suites:
    - {name: calls, command: /opt/own/calls, ranks: 1, gpus: 0}
    - {name: sweep, command: collbench all_reduce --backend mpi -b 1K -e 4M -f 4, ranks: 2, gpus: 0, judge: rccl-tests}
END
"$rocstack" build recipes/measure.yaml >/dev/null

run() { "$rocstack" run recipes/measure.yaml --repeat 5 --out "$@" >/dev/null 2>&1; }
