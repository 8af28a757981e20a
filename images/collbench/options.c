/* The command line. Unlike in rccl-tests, a mistake in it is a failure. */
#include <getopt.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "collbench.h"

const char* const collective_names[] = {"all_reduce", "all_gather",     "broadcast",
                                        "alltoall",   "reduce_scatter", "sendrecv"};
const char* const type_names[] = {"int8",   "uint8", "int32", "uint32", "int64",
                                  "uint64", "half",  "float", "double", "bfloat16"};
const char* const operation_names[] = {"sum", "prod", "max", "min", "avg"};

static const char usage[] =
    "usage: collbench all_reduce|all_gather|broadcast|alltoall|reduce_scatter|sendrecv --backend mpi|rccl\n"
    "         [-b MINBYTES] [-e MAXBYTES] [-i STEPBYTES | -f STEPFACTOR]\n"
    "         [-d int8|uint8|int32|uint32|int64|uint64|half|float|double|bfloat16|all]\n"
    "         [-o sum|prod|max|min|avg|all] [-n ITERS] [-w WARMUP_ITERS] [-c 0|1] [-g 1]\n"
    "Sizes may end in K, M or G. The mpi back end has no half, bfloat16 or avg.\n";

static _Noreturn void refuse(int rank, const char* why, const char* what) {
  if (rank == 0) fprintf(stderr, "collbench: %s%s\n%s", why, what, usage);
  MPI_Finalize();
  exit(2);
}

static size_t number(int rank, const char* text) {
  char* unit;
  double value = strtod(text, &unit);
  const char *units = "kKmMgG", *known = *unit ? strchr(units, *unit) : NULL;
  if (known) value *= 1UL << 10 * ((known - units) / 2 + 1);
  if (unit == text || (*unit && !known) || !(value >= 0 && value < 1e15)) {
    refuse(rank, "not a number or size: ", text);
  }
  return value;
}

/* The place of `name` among `names`. */
static int choice(int rank, const char* name, const char* const* names, int count, const char* refusal) {
  for (int index = 0; index < count; index++) {
    if (!strcmp(name, names[index])) return index;
  }
  refuse(rank, refusal, name);
}

/* `all` is all that the back end has. */
static void choose_types(struct options* options, int rank, const char* name) {
  int chosen = strcmp(name, "all") ? choice(rank, name, type_names, TYPES, "unknown type: ") : -1;
  for (int type = 0; type < TYPES; type++) {
    if ((chosen < 0 || chosen == type) && options->backend->has_type(type)) options->types |= 1U << type;
  }
  if (!options->types) refuse(rank, "this back end has no type ", name);
}

static void choose_operations(struct options* options, int rank, const char* name) {
  int chosen = strcmp(name, "all") ? choice(rank, name, operation_names, OPERATIONS, "unknown operation: ") : -1;
  if (!reduces(options->collective)) chosen = SUM;
  for (int operation = 0; operation < OPERATIONS; operation++) {
    int is_wanted = chosen < 0 || chosen == operation;
    if (is_wanted && options->backend->has_operation(operation)) options->operations |= 1U << operation;
  }
  if (!options->operations) refuse(rank, "this back end has no operation ", name);
}

struct options parse_options(int argc, char** argv, int rank) {
  static const struct option names[] = {{"backend", 1, 0, 'B'},
                                        {"minbytes", 1, 0, 'b'},
                                        {"maxbytes", 1, 0, 'e'},
                                        {"stepbytes", 1, 0, 'i'},
                                        {"stepfactor", 1, 0, 'f'},
                                        {"iters", 1, 0, 'n'},
                                        {"warmup_iters", 1, 0, 'w'},
                                        {"check", 1, 0, 'c'},
                                        {"ngpus", 1, 0, 'g'},
                                        {"datatype", 1, 0, 'd'},
                                        {"op", 1, 0, 'o'},
                                        {"help", 0, 0, 'h'},
                                        {0, 0, 0, 0}};
  const char *type = "float", *operation = "sum";
  struct options options = {.min_bytes = 32 << 20,
                            .max_bytes = 32 << 20,
                            .step_bytes = 1 << 20,
                            .step_factor = 1,
                            .iterations = 20,
                            .warmups = 1,
                            .check = 1};
  opterr = 0;
  for (int flag; (flag = getopt_long(argc, argv, "b:e:i:f:n:w:c:g:d:o:h", names, NULL)) != -1;) {
    switch (flag) {
      case 'b': options.min_bytes = number(rank, optarg); break;
      case 'e': options.max_bytes = number(rank, optarg); break;
      case 'i': options.step_bytes = number(rank, optarg); break;
      case 'f': options.step_factor = number(rank, optarg); break;
      case 'n': options.iterations = number(rank, optarg); break;
      case 'w': options.warmups = number(rank, optarg); break;
      case 'c': options.check = number(rank, optarg); break;
      case 'd': type = optarg; break;
      case 'o': operation = optarg; break;
      case 'g':
        if (number(rank, optarg) != 1) refuse(rank, "each rank has one device, not ", optarg);
        break;
      case 'B':
        if (!strcmp(optarg, mpi_backend.name))
          options.backend = &mpi_backend;
        else if (!strcmp(optarg, rccl_backend.name))
          options.backend = &rccl_backend;
        else
          refuse(rank, "unknown back end: ", optarg);
        break;
      case 'h':
        if (rank == 0) fputs(usage, stdout);
        MPI_Finalize();
        exit(0);
      default: refuse(rank, "unknown flag, or no value for it: ", argv[optind - 1]);
    }
  }
  if (optind != argc - 1) refuse(rank, "name one collective", "");
  options.collective = choice(rank, argv[optind], collective_names, COLLECTIVES, "unknown collective: ");
  if (!options.backend) refuse(rank, "choose a back end with --backend", "");
  choose_types(&options, rank, type);
  choose_operations(&options, rank, operation);
  if (options.min_bytes > options.max_bytes) refuse(rank, "-b is larger than -e", "");
  if (options.iterations == 0) refuse(rank, "-n must be at least 1", "");
  if ((options.step_factor > 1 ? options.min_bytes : options.step_bytes) == 0) {
    refuse(rank, "these sizes would never reach -e", "");
  }
  return options;
}
