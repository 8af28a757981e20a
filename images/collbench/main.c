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
static void *send_buffer, *receive_buffer, *host_buffer;

void fail(const char* format, ...) {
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

/* A size is that of the larger buffer, which some collectives divide among the ranks. */
static size_t shares(void) {
  enum collective collective = options.collective;
  return collective == ALL_GATHER || collective == ALL_TO_ALL || collective == REDUCE_SCATTER ? ranks : 1;
}

static double bus_factor(void) {
  if (options.collective == BROADCAST || options.collective == SEND_RECEIVE) return 1;
  return (options.collective == ALL_REDUCE ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

static void repeat(struct call call, size_t times) {
  while (times--) options.backend->start(call, send_buffer, receive_buffer);
  options.backend->wait();
}

/* The mean over the ranks of the seconds that one call takes. */
static double measure(struct call call) {
  repeat(call, options.warmups);
  MPI_Barrier(MPI_COMM_WORLD);
  double started = MPI_Wtime();
  repeat(call, options.iterations);
  double seconds = (MPI_Wtime() - started) / options.iterations;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return seconds / ranks;
}

/* The number of wrong values on all ranks together. An element that never arrives is one. */
static long check(struct call call) {
  size_t size = elements_received(call, ranks) * size_of(call.type);
  fill_wrong(host_buffer, call, rank, ranks);
  options.backend->upload(receive_buffer, host_buffer, size);
  repeat(call, 1);
  options.backend->download(host_buffer, receive_buffer, size);
  long wrong = count_wrong(host_buffer, call, rank, ranks);
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  return wrong;
}

static void print_header(const char* device) {
  char line[LINE], *lines = malloc((size_t)ranks * LINE);
  if (!lines) fail("cannot allocate the header");
  snprintf(line, sizeof line, "#  Rank %2d Group  0 Pid %6d on %10s %s", rank, getpid(), host_name, device);
  MPI_Gather(line, LINE, MPI_CHAR, lines, LINE, MPI_CHAR, 0, MPI_COMM_WORLD);
  if (rank == 0) {
    int by_factor = options.step_factor > 1;
    printf("# collbench %s, back end: %s\n", collective_names[options.collective], options.backend->name);
    printf(
        "# nThread 1 nGpus 1 minBytes %zu maxBytes %zu step: %zu(%s) warmup iters: %zu iters: %zu"
        " agg iters: 1 validation: %zu graph: 0\n#\n# Using devices\n",
        options.min_bytes, options.max_bytes, by_factor ? options.step_factor : options.step_bytes,
        by_factor ? "factor" : "bytes", options.warmups, options.iterations, options.check);
    for (int i = 0; i < ranks; i++) puts(lines + (size_t)i * LINE);
    printf("#\n#%71s\n", "out-of-place");
    const char* columns = "#%11s  %12s  %8s  %6s  %6s  %9s  %6s  %6s  %6s\n";
    printf(columns, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong");
    printf(columns, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "");
  }
  free(lines);
}

struct totals {
  long rows, wrong_rows;
  double bus_bandwidth;
};

/* Prints a row for each size. */
static void sweep(enum type type, enum operation operation, struct totals* totals) {
  struct call call = {options.collective, type, operation, options.max_bytes / size_of(type) / shares()};
  fill_sent(host_buffer, call, rank, ranks);
  options.backend->upload(send_buffer, host_buffer, elements_sent(call, ranks) * size_of(type));
  for (size_t asked = options.min_bytes; asked <= options.max_bytes;) {
    call.count = asked / size_of(type) / shares();
    size_t size = call.count * shares() * size_of(type);
    double seconds = measure(call), algbw = size ? size / seconds / 1e9 : 0;
    long wrong = options.check ? check(call) : 0;
    char wrong_text[24] = "N/A";
    if (options.check) snprintf(wrong_text, sizeof wrong_text, "%ld", wrong);
    if (rank == 0) {
      printf("%12zu  %12zu  %8s  %6s  %6d  %9.2f  %6.2f  %6.2f  %6s\n", size, call.count, type_names[type],
             reduces(call.collective) ? operation_names[operation] : "none", call.collective == BROADCAST ? 0 : -1,
             seconds * 1e6, algbw, algbw * bus_factor(), wrong_text);
    }
    totals->rows++;
    totals->wrong_rows += wrong > 0;
    totals->bus_bandwidth += algbw * bus_factor();
    if (options.step_factor > 1 && asked > options.max_bytes / options.step_factor) break;
    asked = options.step_factor > 1 ? asked * options.step_factor : asked + options.step_bytes;
  }
}

/* Prints each sweep and then the footer. Returns whether every value was right. */
static int sweep_all(void) {
  struct totals totals = {0};
  for (int type = 0; type < TYPES; type++) {
    for (int operation = 0; operation < OPERATIONS; operation++) {
      if (options.types >> type & options.operations >> operation & 1) sweep(type, operation, &totals);
    }
  }
  if (rank == 0) {
    printf("# Out of bounds values : %ld %s\n", totals.wrong_rows, totals.wrong_rows ? "FAILED" : "OK");
    printf("# Avg bus bandwidth    : %g\n#\n", totals.bus_bandwidth / totals.rows);
  }
  return totals.wrong_rows == 0;
}

int main(int argc, char** argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  gethostname(host_name, sizeof host_name - 1);
  options = parse_options(argc, argv, rank);

  const struct backend* backend = options.backend;
  char device[LINE / 2];
  backend->open(rank, ranks, device, sizeof device);
  send_buffer = backend->allocate(options.max_bytes);
  receive_buffer = backend->allocate(options.max_bytes);
  host_buffer = mpi_backend.allocate(options.max_bytes);

  print_header(device);
  int right = sweep_all();

  mpi_backend.release(host_buffer);
  backend->release(receive_buffer);
  backend->release(send_buffer);
  backend->close();
  MPI_Finalize();
  return !right;
}
