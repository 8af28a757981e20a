/* collbench: times one collective over a sweep of sizes, checks every value that arrives, and
 * prints the table of rccl-tests. It runs the back end that it is told to, or fails. */
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "collbench.h"

enum { LINE = 256 };

static int rank, ranks;
static char host_name[64];
static struct options options;
static float *send_buffer, *receive_buffer, *host_buffer;

void fail(const char *format, ...) {
  char why[LINE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(why, sizeof why, format, arguments);
  va_end(arguments);
  printf("%s: Test failure in rank %d: %s\n", host_name, rank, why);
  fflush(stdout);
  MPI_Abort(MPI_COMM_WORLD, 1);
  exit(1);
}

/* What a rank sends at an index: a whole number small enough for any sum to be exact in a float,
 * and mixed so that a piece in the wrong place shows. */
static float value(int from, size_t index) {
  return ((index + 1) * 0x9e3779b97f4a7c15ULL + (from + 1) * 0xc2b2ae3d27d4eb4fULL) >> 56;
}

static float expected(size_t index, size_t count) {
  float sum = 0;
  switch (options.collective) {
    case ALL_GATHER: return value(index / count, index % count);
    case ALL_TO_ALL: return value(index / count, rank * count + index % count);
    case BROADCAST: return value(0, index);
    case ALL_REDUCE:
      for (int from = 0; from < ranks; from++) sum += value(from, index);
  }
  return sum;
}

/* A size is that of the receive buffer, which these two divide among the ranks. */
static size_t shares(void) {
  return options.collective == ALL_GATHER || options.collective == ALL_TO_ALL ? ranks : 1;
}

static double bus_factor(void) {
  if (options.collective == BROADCAST) return 1;
  return (options.collective == ALL_REDUCE ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

static void repeat(size_t count, size_t times) {
  while (times--) options.backend->start(options.collective, send_buffer, receive_buffer, count);
  options.backend->wait();
}

/* The mean over the ranks of the seconds that one call takes. */
static double measure(size_t count) {
  repeat(count, options.warmups);
  MPI_Barrier(MPI_COMM_WORLD);
  double started = MPI_Wtime();
  repeat(count, options.iterations);
  double seconds = (MPI_Wtime() - started) / options.iterations;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return seconds / ranks;
}

/* The number of wrong values on all ranks together. */
static long count_wrong(size_t count) {
  size_t total = count * shares();
  /* No right value is negative, so an element that never arrives is wrong. */
  for (size_t i = 0; i < total; i++) host_buffer[i] = -1;
  options.backend->upload(receive_buffer, host_buffer, total);
  repeat(count, 1);
  options.backend->download(host_buffer, receive_buffer, total);
  long wrong = 0;
  for (size_t i = 0; i < total; i++) wrong += host_buffer[i] != expected(i, count);
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  return wrong;
}

static void print_header(const char *device) {
  char line[LINE], *lines = malloc((size_t)ranks * LINE);
  if (!lines) fail("cannot allocate the header");
  snprintf(line, sizeof line, "#  Rank %2d Group  0 Pid %6d on %10s %s", rank, getpid(), host_name, device);
  MPI_Gather(line, LINE, MPI_CHAR, lines, LINE, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (rank == 0) {
    int by_factor = options.step_factor > 1;
    printf("# collbench %s, back end: %s\n", options.name, options.backend->name);
    printf("# nThread 1 nGpus 1 minBytes %zu maxBytes %zu step: %zu(%s) warmup iters: %zu iters: %zu"
           " agg iters: 1 validation: %zu graph: 0\n#\n# Using devices\n",
           options.min_bytes, options.max_bytes, by_factor ? options.step_factor : options.step_bytes,
           by_factor ? "factor" : "bytes", options.warmups, options.iterations, options.check);
    for (int i = 0; i < ranks; i++) puts(lines + (size_t)i * LINE);
    printf("#\n#%71s\n", "out-of-place");
    const char *columns = "#%11s  %12s  %8s  %6s  %6s  %9s  %6s  %6s  %6s\n";
    printf(columns, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong");
    printf(columns, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "");
  }
  free(lines);
}

/* Prints a row for each size and then the footer. Returns whether every value was right. */
static int sweep(void) {
  long wrong_rows = 0, rows = 0;
  double bus_sum = 0;
  for (size_t asked = options.min_bytes;; rows++) {
    size_t count = asked / sizeof(float) / shares(), size = count * shares() * sizeof(float);
    double seconds = measure(count), algbw = size ? size / seconds / 1e9 : 0;
    long wrong = options.check ? count_wrong(count) : 0;
    char wrong_text[24] = "N/A";
    if (options.check) snprintf(wrong_text, sizeof wrong_text, "%ld", wrong);
    if (rank == 0) {
      printf("%12zu  %12zu  %8s  %6s  %6d  %9.2f  %6.2f  %6.2f  %6s\n", size, count, "float",
             options.collective == ALL_REDUCE ? "sum" : "none", options.collective == BROADCAST ? 0 : -1,
             seconds * 1e6, algbw, algbw * bus_factor(), wrong_text);
    }
    wrong_rows += wrong > 0;
    bus_sum += algbw * bus_factor();
    if (options.step_factor > 1 && asked > options.max_bytes / options.step_factor) break;
    asked = options.step_factor > 1 ? asked * options.step_factor : asked + options.step_bytes;
    if (asked > options.max_bytes) break;
  }
  if (rank == 0) {
    printf("# Out of bounds values : %ld %s\n", wrong_rows, wrong_rows ? "FAILED" : "OK");
    printf("# Avg bus bandwidth    : %g\n#\n", bus_sum / (rows + 1));
  }
  return wrong_rows == 0;
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  gethostname(host_name, sizeof host_name - 1);
  options = parse_options(argc, argv, rank);

  const struct backend *backend = options.backend;
  char device[LINE / 2];
  backend->open(rank, ranks, device, sizeof device);
  size_t most = options.max_bytes / sizeof(float);
  send_buffer = backend->allocate(most);
  receive_buffer = backend->allocate(most);
  host_buffer = mpi_backend.allocate(most);
  for (size_t i = 0; i < most; i++) host_buffer[i] = value(rank, i);
  backend->upload(send_buffer, host_buffer, most);

  print_header(device);
  int right = sweep();

  mpi_backend.release(host_buffer);
  backend->release(receive_buffer);
  backend->release(send_buffer);
  backend->close();
  MPI_Finalize();
  return !right;
}
