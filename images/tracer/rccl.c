/* RCCL's collectives, and HIP's waits for them. They are declared here with plain types, so that this builds without
 * ROCm and works with any RCCL. A call only queues work on a stream, so its time is not the transfer's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#include "trace.h"

enum { NCCL_SYSTEM_ERROR = 2, HIP_ERROR_NOT_INITIALIZED = 3 };

/* The function that a wrapper stands in front of. Python loads libraries where RTLD_NEXT does not look. */
static void* real(void** cache, const char* name) {
  static const char* const libraries[] = {"librccl.so.1",     "libamdhip64.so",   "libamdhip64.so.7",
                                          "libamdhip64.so.6", "libamdhip64.so.5", NULL};
  void* function = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (function) return function;
  function = dlsym(RTLD_NEXT, name);
  for (const char* const* library = libraries; *library && !function; library++) {
    void* handle = dlopen(*library, RTLD_LAZY | RTLD_NOLOAD);
    if (handle) function = dlsym(handle, name);
  }
  __atomic_store_n(cache, function, __ATOMIC_RELAXED);
  return function;
}

static uint64_t bytes(size_t count, int type) {
  /* By ncclDataType_t: the integers, half, float, double, bfloat16, and the two 8-bit floats. */
  static const unsigned char sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return type >= 0 && (size_t)type < sizeof sizes ? count * sizes[type] : 0;
}

static enum sequence among(int ranks) { return ranks == trace_ranks() ? RCCL_WORLD : UNORDERED; }

static enum sequence on(void* comm) {
  static void* cache;
  int (*count)(void*, int*) = real(&cache, "ncclCommCount"), ranks = 0;
  return comm && count && count(comm, &ranks) == 0 ? among(ranks) : UNORDERED;
}

#define WRAP(name, sequence, size, parameters, arguments)                              \
  int name parameters {                                                                \
    static void* cache;                                                                \
    int(*function) parameters = real(&cache, #name);                                   \
    TRACE(#name, sequence, size, function ? function arguments : NCCL_SYSTEM_ERROR, ); \
    return result;                                                                     \
  }

#define BUFFERS const void *send, void *receive, size_t count, int type

#define COLLECTIVE(name)                                                        \
  WRAP(name, on(comm), bytes(count, type), (BUFFERS, void* comm, void* stream), \
       (send, receive, count, type, comm, stream))

/* `choice` is an operation or a root. */
#define COLLECTIVE_WITH_CHOICE(name)                                                        \
  WRAP(name, on(comm), bytes(count, type), (BUFFERS, int choice, void* comm, void* stream), \
       (send, receive, count, type, choice, comm, stream))

#define ONE_BUFFER(name, sequence)                                                                                     \
  WRAP(name, sequence, bytes(count, type), (void* buffer, size_t count, int type, int peer, void* comm, void* stream), \
       (buffer, count, type, peer, comm, stream))

#define ALL_TO_ALL_V(name)                                                                                        \
  WRAP(name, on(comm), 0,                                                                                         \
       (const void* send, const size_t* sends, const size_t* send_offsets, void* receive, const size_t* receives, \
        const size_t* offsets, int type, void* comm, void* stream),                                               \
       (send, sends, send_offsets, receive, receives, offsets, type, comm, stream))

struct unique_id {
  char bytes[128];
};

WRAP(ncclCommInitRank, among(ranks), 0, (void* comm, int ranks, struct unique_id id, int rank), (comm, ranks, id, rank))
WRAP(ncclCommInitRankConfig, among(ranks), 0, (void* comm, int ranks, struct unique_id id, int rank, void* config),
     (comm, ranks, id, rank, config))
WRAP(ncclCommInitRankScalable, among(ranks), 0, (void* comm, int ranks, int rank, int count, void* ids, void* config),
     (comm, ranks, rank, count, ids, config))
WRAP(ncclCommSplit, on(comm), 0, (void* comm, int color, int key, void* part, void* config),
     (comm, color, key, part, config))
ALL_TO_ALL_V(ncclAllToAllv)
ALL_TO_ALL_V(ncclAlltoAllv)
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
WRAP(ncclReduce, on(comm), bytes(count, type), (BUFFERS, int op, int root, void* comm, void* stream),
     (send, receive, count, type, op, root, comm, stream))
WRAP(ncclGroupEnd, UNORDERED, 0, (void), ())
WRAP(ncclCommDestroy, UNORDERED, 0, (void* comm), (comm))

/* Where a rank sits while its collective waits for another. */
#define WAIT(name, parameters, arguments)                       \
  int name parameters {                                         \
    static void* cache;                                         \
    int(*function) parameters = real(&cache, #name);            \
    if (!function) return HIP_ERROR_NOT_INITIALIZED;            \
    if (!trace_is_programs_thread()) return function arguments; \
    TRACE(#name, UNORDERED, 0, function arguments, );           \
    return result;                                              \
  }

WAIT(hipStreamSynchronize, (void* stream), (stream))
WAIT(hipEventSynchronize, (void* event), (event))
WAIT(hipDeviceSynchronize, (void), ())
