/* The command line. Unlike in rccl-tests, a mistake in it is a failure. */
#include <getopt.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "collbench.h"

static const char usage[] =
    "usage: collbench all_reduce|all_gather|broadcast|alltoall --backend mpi|rccl\n"
    "         [-b MINBYTES] [-e MAXBYTES] [-i STEPBYTES | -f STEPFACTOR]\n"
    "         [-n ITERS] [-w WARMUP_ITERS] [-c 0|1] [-g 1]\n"
    "Sizes may end in K, M or G.\n";

static _Noreturn void refuse(int rank, const char *why, const char *what) {
  if (rank == 0) fprintf(stderr, "collbench: %s%s\n%s", why, what, usage);
  MPI_Finalize();
  exit(2);
}

static size_t number(int rank, const char *text) {
  char *unit;
  double value = strtod(text, &unit);
  const char *units = "kKmMgG", *known = *unit ? strchr(units, *unit) : NULL;
  if (known) value *= 1UL << 10 * ((known - units) / 2 + 1);
  if (unit == text || (*unit && !known) || !(value >= 0 && value < 1e15)) {
    refuse(rank, "not a number or size: ", text);
  }
  return value;
}

struct options parse_options(int argc, char **argv, int rank) {
  static const struct option names[] = {
      {"backend", 1, 0, 'B'},      {"minbytes", 1, 0, 'b'},   {"maxbytes", 1, 0, 'e'},
      {"stepbytes", 1, 0, 'i'},    {"stepfactor", 1, 0, 'f'}, {"iters", 1, 0, 'n'},
      {"warmup_iters", 1, 0, 'w'}, {"check", 1, 0, 'c'},      {"ngpus", 1, 0, 'g'},
      {"help", 0, 0, 'h'},         {0, 0, 0, 0}};
  static const char *const collectives[] = {"all_reduce", "all_gather", "broadcast", "alltoall"};
  struct options options = {.min_bytes = 32 << 20, .max_bytes = 32 << 20, .step_bytes = 1 << 20,
                            .step_factor = 1,      .iterations = 20,      .warmups = 1,
                            .check = 1};
  opterr = 0;
  for (int flag; (flag = getopt_long(argc, argv, "b:e:i:f:n:w:c:g:h", names, NULL)) != -1;) {
    switch (flag) {
      case 'b': options.min_bytes = number(rank, optarg); break;
      case 'e': options.max_bytes = number(rank, optarg); break;
      case 'i': options.step_bytes = number(rank, optarg); break;
      case 'f': options.step_factor = number(rank, optarg); break;
      case 'n': options.iterations = number(rank, optarg); break;
      case 'w': options.warmups = number(rank, optarg); break;
      case 'c': options.check = number(rank, optarg); break;
      case 'g':
        if (number(rank, optarg) != 1) refuse(rank, "each rank has one device, not ", optarg);
        break;
      case 'B':
        if (!strcmp(optarg, mpi_backend.name)) options.backend = &mpi_backend;
        else if (!strcmp(optarg, rccl_backend.name)) options.backend = &rccl_backend;
        else refuse(rank, "unknown back end: ", optarg);
        break;
      case 'h':
        if (rank == 0) fputs(usage, stdout);
        MPI_Finalize();
        exit(0);
      default: refuse(rank, "unknown flag, or no value for it: ", argv[optind - 1]);
    }
  }
  if (optind != argc - 1) refuse(rank, "name one collective", "");
  for (int i = ALL_REDUCE; i <= ALL_TO_ALL; i++) {
    if (!strcmp(argv[optind], collectives[i])) options.name = collectives[options.collective = i];
  }
  if (!options.name) refuse(rank, "unknown collective: ", argv[optind]);
  if (!options.backend) refuse(rank, "choose a back end with --backend", "");
  if (options.min_bytes > options.max_bytes) refuse(rank, "-b is larger than -e", "");
  if (options.iterations == 0) refuse(rank, "-n must be at least 1", "");
  if ((options.step_factor > 1 ? options.min_bytes : options.step_bytes) == 0) {
    refuse(rank, "these sizes would never reach -e", "");
  }
  return options;
}
