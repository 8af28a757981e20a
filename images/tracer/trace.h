/* What the wrappers of MPI's and RCCL's calls need from the trace file. */
#ifndef TRACE_H
#define TRACE_H

#include <stdint.h>

#pragma GCC visibility push(hidden)

/* Every rank makes its collectives on all ranks in one order, so their positions can be compared. */
enum sequence { UNORDERED, MPI_WORLD, RCCL_WORLD };

/* One for each wrapper. `slot` is 0 until its first call, and negative if it is not traced. */
struct call {
  const char* name;
  int slot;
};

struct span {
  struct event* event;
  struct total* total;
  uint64_t start;
};

struct span trace_enter(struct call* call, enum sequence sequence, uint64_t bytes);
void trace_leave(struct span span);
/* Whether this thread has made a wrapped call. RCCL's own threads make none. */
int trace_is_programs_thread(void);
void trace_set_rank(int rank, int ranks);
int trace_ranks(void);
void trace_flush(void);

#pragma GCC visibility pop

/* The body of a wrapper. `before_leaving` runs after the real call. */
#define TRACE(name, sequence, bytes, real_call, before_leaving) \
  static struct call call = {name, 0};                          \
  struct span span = trace_enter(&call, sequence, bytes);       \
  int result = real_call;                                       \
  before_leaving;                                               \
  trace_leave(span)

#endif
