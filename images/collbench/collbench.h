/* What collbench's driver and its back ends share. */
#ifndef COLLBENCH_H
#define COLLBENCH_H

#include <stddef.h>

enum collective { ALL_REDUCE, ALL_GATHER, BROADCAST, ALL_TO_ALL, REDUCE_SCATTER, SEND_RECEIVE, COLLECTIVES };
enum type { INT8, UINT8, INT32, UINT32, INT64, UINT64, HALF, FLOAT, DOUBLE, BFLOAT16, TYPES };
enum operation { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE, OPERATIONS };

/* As rccl-tests spells them. */
extern const char* const collective_names[COLLECTIVES];
extern const char* const type_names[TYPES];
extern const char* const operation_names[OPERATIONS];

/* One call. A broadcast's root is rank 0, and in a send and receive each rank sends to the next. */
struct call {
  enum collective collective;
  enum type type;
  enum operation operation;
  /* The elements for each rank. */
  size_t count;
};

static inline int reduces(enum collective collective) {
  return collective == ALL_REDUCE || collective == REDUCE_SCATTER;
}

struct backend {
  const char* name;
  int (*has_type)(enum type type);
  int (*has_operation)(enum operation operation);
  /* Joins the other ranks, and describes this rank's device for the header. */
  void (*open)(int rank, int ranks, char* device, size_t device_size);
  void (*close)(void);
  void* (*allocate)(size_t size);
  void (*release)(void* buffer);
  void (*upload)(void* buffer, const void* host, size_t size);
  void (*download)(void* host, const void* buffer, size_t size);
  void (*start)(struct call call, const void* send, void* receive);
  void (*wait)(void);
};

extern const struct backend mpi_backend;
extern const struct backend rccl_backend;

struct options {
  enum collective collective;
  const struct backend* backend;
  size_t min_bytes, max_bytes, step_bytes, step_factor;
  size_t iterations, warmups, check;
  /* A bit for each one to run. */
  unsigned types, operations;
};

struct options parse_options(int argc, char** argv, int rank);

size_t size_of(enum type type);
size_t elements_sent(struct call call, int ranks);
size_t elements_received(struct call call, int ranks);

/* These fill what a rank sends, fill what it receives with wrong values, and count those that still are. */
void fill_sent(void* buffer, struct call call, int rank, int ranks);
void fill_wrong(void* buffer, struct call call, int rank, int ranks);
long count_wrong(const void* buffer, struct call call, int rank, int ranks);

/* Prints a failure as rccl-tests does, and ends every rank. */
_Noreturn void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

#endif
