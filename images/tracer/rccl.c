/* RCCL's collectives. They are declared here with plain types, so that this builds without ROCm and
 * works with any RCCL. A call only queues work on a stream, so its time is not the transfer's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#include "trace.h"

enum { NCCL_SYSTEM_ERROR = 2 };

static void *real(void **cache, const char *name) {
  void *function = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (function) return function;
  function = dlsym(RTLD_NEXT, name);
  /* Python loads RCCL where RTLD_NEXT does not look. */
  void *library = function ? NULL : dlopen("librccl.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (library) function = dlsym(library, name);
  __atomic_store_n(cache, function, __ATOMIC_RELAXED);
  return function;
}

static uint64_t bytes(size_t count, int type) {
  /* By ncclDataType_t: the integers, half, float, double, bfloat16, and the two 8-bit floats. */
  static const unsigned char sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return type >= 0 && (size_t)type < sizeof sizes ? count * sizes[type] : 0;
}

static enum sequence on(void *comm) {
  static void *cache;
  int (*count)(void *, int *) = real(&cache, "ncclCommCount"), ranks = 0;
  return comm && count && count(comm, &ranks) == 0 && ranks == trace_ranks() ? RCCL_WORLD : UNORDERED;
}

#define WRAP(name, sequence, size, parameters, arguments)                              \
  int name parameters {                                                                \
    static void *cache;                                                                \
    int(*function) parameters = real(&cache, #name);                                   \
    TRACE(#name, sequence, size, function ? function arguments : NCCL_SYSTEM_ERROR, ); \
    return result;                                                                     \
  }

#define BUFFERS const void *send, void *receive, size_t count, int type

#define COLLECTIVE(name) \
  WRAP(name, on(comm), bytes(count, type), (BUFFERS, void *comm, void *stream), (send, receive, count, type, comm, stream))

/* `choice` is an operation or a root. */
#define COLLECTIVE_WITH_CHOICE(name)                                                        \
  WRAP(name, on(comm), bytes(count, type), (BUFFERS, int choice, void *comm, void *stream), \
       (send, receive, count, type, choice, comm, stream))

#define ONE_BUFFER(name, sequence)                                                                              \
  WRAP(name, sequence, bytes(count, type), (void *buffer, size_t count, int type, int peer, void *comm, void *stream), \
       (buffer, count, type, peer, comm, stream))

COLLECTIVE(ncclAllGather)
COLLECTIVE(ncclAllToAll)
COLLECTIVE(ncclAlltoAll)
COLLECTIVE_WITH_CHOICE(ncclAllReduce)
COLLECTIVE_WITH_CHOICE(ncclReduceScatter)
COLLECTIVE_WITH_CHOICE(ncclBroadcast)
COLLECTIVE_WITH_CHOICE(ncclGather)
COLLECTIVE_WITH_CHOICE(ncclScatter)
ONE_BUFFER(ncclBcast, on(comm))
ONE_BUFFER(ncclSend, UNORDERED)
ONE_BUFFER(ncclRecv, UNORDERED)
WRAP(ncclReduce, on(comm), bytes(count, type), (BUFFERS, int op, int root, void *comm, void *stream),
     (send, receive, count, type, op, root, comm, stream))
WRAP(ncclGroupEnd, UNORDERED, 0, (void), ())
