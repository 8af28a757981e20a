/* A rank's trace file. It is a shared mapping, so whatever has been stored in it survives SIGKILL.
 * src/bench/trace/file.rs reads this layout. */
#define _GNU_SOURCE
#include "trace.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SLOTS = 64, EVENTS = 16384 };

struct total {
  char name[32];
  uint64_t calls, bytes, nanoseconds;
};

/* `end` is 0 while the rank is in the call. `ordinal` counts the calls of that function from 1. */
struct event {
  uint64_t slot, ordinal, sequence, position, bytes, start, end;
};

static struct file {
  char magic[8];
  uint64_t rank, ranks, slots, events, positions[3];
  struct total totals[SLOTS];
  /* The latest events. The totals count them all. */
  struct event ring[EVENTS];
}* file;

static pthread_mutex_t setup = PTHREAD_MUTEX_INITIALIZER;
static char path[PATH_MAX];

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static int first_set(const char* const* names, int otherwise) {
  for (; *names; names++) {
    const char* value = getenv(*names);
    if (value) return atoi(value);
  }
  return otherwise;
}

static void name_file(char* name, int rank) {
  const char* folder = getenv("ROCSTACK_TRACE_DIR");
  snprintf(name, PATH_MAX, "%s/rank-%d.%d.trace", folder ? folder : ".", rank, getpid());
}

/* Only at the first traced call, so that a wrapper script leaves no file. */
static void open_file(void) {
  static int tried;
  if (tried++) return;
  static const char* const rank_names[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                           "SLURM_PROCID",         "RANK",      NULL};
  static const char* const size_names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS", "WORLD_SIZE", NULL};
  int rank = first_set(rank_names, 0);
  name_file(path, rank);
  int descriptor = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
  /* With its blocks allocated, a full disk cannot become a SIGBUS in the program. */
  int ready = descriptor >= 0 && posix_fallocate(descriptor, 0, sizeof *file) == 0;
  struct file* mapped =
      ready ? mmap(NULL, sizeof *file, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (descriptor >= 0) close(descriptor);
  if (mapped == MAP_FAILED) {
    fprintf(stderr, "rocstack tracer: cannot write %s, so this rank is not traced\n", path);
    return;
  }
  mapped->rank = rank;
  mapped->ranks = first_set(size_names, 1);
  memcpy(mapped->magic, "RSTRACE1", sizeof mapped->magic);
  __atomic_store_n(&file, mapped, __ATOMIC_RELEASE);
}

/* Whether a comma list of patterns matches `name`. An empty list gives `otherwise`. */
static int listed(const char* variable, const char* name, int otherwise) {
  const char* list = getenv(variable);
  if (!list || !*list) return otherwise;
  char *patterns = strdup(list), *rest = patterns, *pattern;
  int found = 0;
  while ((pattern = strsep(&rest, ", "))) found |= fnmatch(pattern, name, FNM_CASEFOLD) == 0;
  free(patterns);
  return found;
}

static int register_call(struct call* call) {
  pthread_mutex_lock(&setup);
  int slot = call->slot;
  if (slot == 0) {
    open_file();
    int wanted = listed("ROCSTACK_TRACE_PERMIT", call->name, 1) && !listed("ROCSTACK_TRACE_REJECT", call->name, 0);
    slot = file && wanted && file->slots < SLOTS ? (int)++file->slots : -1;
    if (slot > 0) snprintf(file->totals[slot - 1].name, sizeof file->totals->name, "%s", call->name);
    __atomic_store_n(&call->slot, slot, __ATOMIC_RELEASE);
  }
  pthread_mutex_unlock(&setup);
  return slot;
}

static uint64_t add(uint64_t* counter, uint64_t amount) {
  return __atomic_add_fetch(counter, amount, __ATOMIC_RELAXED);
}

/* How many wrapped calls this thread is in. Those within the first are a library's own, not the program's. */
static _Thread_local int depth;
static _Thread_local int has_called;

int trace_is_programs_thread(void) { return has_called; }

struct span trace_enter(struct call* call, enum sequence sequence, uint64_t bytes) {
  if (depth++ > 0) return (struct span){0};
  has_called = 1;
  int slot = __atomic_load_n(&call->slot, __ATOMIC_ACQUIRE);
  if (slot == 0) slot = register_call(call);
  if (slot < 0) return (struct span){0};
  struct span span = {&file->ring[(add(&file->events, 1) - 1) % EVENTS], &file->totals[slot - 1], now()};
  add(&span.total->bytes, bytes);
  uint64_t position = sequence == UNORDERED ? 0 : add(&file->positions[sequence], 1);
  *span.event = (struct event){slot - 1, add(&span.total->calls, 1), sequence, position, bytes, span.start, 0};
  return span;
}

void trace_leave(struct span span) {
  depth--;
  if (!span.event) return;
  uint64_t end = now();
  /* Other threads may have gone round the ring meanwhile. */
  if (span.event->start == span.start) span.event->end = end;
  if (end > span.start) add(&span.total->nanoseconds, end - span.start);
}

void trace_set_rank(int rank, int ranks) {
  if (!file) return;
  char name[PATH_MAX];
  name_file(name, rank);
  if (rename(path, name) == 0) strcpy(path, name);
  file->rank = rank;
  file->ranks = ranks;
}

int trace_ranks(void) {
  if (!__atomic_load_n(&file, __ATOMIC_ACQUIRE)) {
    pthread_mutex_lock(&setup);
    open_file();
    pthread_mutex_unlock(&setup);
  }
  return file ? (int)file->ranks : 1;
}

void trace_flush(void) {
  if (file) msync(file, sizeof *file, MS_SYNC);
}
