/* What collbench's driver and its back ends share. Every element is a float. */
#ifndef COLLBENCH_H
#define COLLBENCH_H

#include <stddef.h>

enum collective { ALL_REDUCE, ALL_GATHER, BROADCAST, ALL_TO_ALL };

struct backend {
  const char *name;
  /* Joins the other ranks, and describes this rank's device for the header. */
  void (*open)(int rank, int ranks, char *device, size_t device_size);
  void (*close)(void);
  float *(*allocate)(size_t count);
  void (*release)(float *buffer);
  void (*upload)(float *buffer, const float *host, size_t count);
  void (*download)(float *host, const float *buffer, size_t count);
  /* Starts a collective of `count` elements for each rank. A broadcast's root is rank 0. */
  void (*start)(enum collective collective, const float *send, float *receive, size_t count);
  void (*wait)(void);
};

extern const struct backend mpi_backend;
extern const struct backend rccl_backend;

struct options {
  const char *name;
  enum collective collective;
  const struct backend *backend;
  size_t min_bytes, max_bytes, step_bytes, step_factor;
  size_t iterations, warmups, check;
};

struct options parse_options(int argc, char **argv, int rank);

/* Prints a failure as rccl-tests does, and ends every rank. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
