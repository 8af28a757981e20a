// The first process of a native container. It runs in other people's images, so it links to no C library.
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>

// The folder of the files that the container shares with rocstack.
#define SHARED "/dev/.rocstack"
// Stands for "leave it as it is" in chown and setresuid.
#define UNCHANGED UINT32_MAX
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// sys.c. A system call returns -errno if it fails.
long system_call(long number, long a, long b, long c, long d, long e, long f);
#define PADDED(number, a, b, c, d, e, f, ...) \
  system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYS(name, ...) PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0)
// These two write at `end`, and return the new end.
char* put(char* end, const char* text);
char* put_number(char* end, unsigned long number);
// What follows `start` in `text`, or NULL if `text` does not start with it.
const char* after(const char* text, const char* start);
size_t length(const char* text);
// Ends the container, and has rocstack report that `what` cannot be done here.
_Noreturn void refuse(const char* what, const char* subject);

// owners.c
typedef struct {
  uint32_t uid;
  uint32_t gid;
} Owner;
#define OWNER_ATTRIBUTE "user.rocstack.owner"
typedef struct {
  char text[32];
} FdPath;
FdPath path_of_fd(int fd);
Owner owner_of(int fd);
void set_owner(int fd, Owner owner);
void load_owners(void);
void save_owners(void);

// tracer.c
void install_filter(bool has_one_uid);
void trace(int child, bool has_one_uid);
void resume(int tid, int status);
void forget(int tid);

// calls.c
typedef enum {
  // These are watched with any number of ids.
  kChown,
  kChmod,
  kMknod,
  kOpen,
  kOpenat2,
  kStat,
  kStatx,
  kSetId,
  kSetGroups,
  kPtrace,
  kClone,
  // The rest are watched only with one uid.
  kCreate,
  kRemove,
  kRename,
  kExecute,
  kAccess,
  kGetId,
  kGetIds,
  kGetGroups,
  kListAttributes,
  kSetAttribute,
} Kind;

// How a system call names its file. Each field is an argument's place counted from 1, or 0 if there is none.
typedef struct {
  int number;
  Kind kind;
  int fd;
  int path;
  int flags;
  // The first of the other arguments that matter.
  int rest;
  // The call is about a link itself, or about groups and not users.
  bool is_variant;
} Watched;
extern const Watched kWatched[];
extern const size_t kWatchedCount;

typedef struct {
  // The real, effective and saved uids that the thread believes it has, and then its gids.
  uint32_t ids[2][3];
  // The call that it is in.
  const Watched* call;
  unsigned long args[6];
  Owner owner;
  bool has_ids;
  bool waits_for_ids;
} Thread;

enum { kReal, kEffective, kSaved };
enum { kUids, kGids };

// Says whether `finish_call` is needed.
bool begin_call(int tid, Thread* thread, bool has_one_uid);
// Returns the result that the thread is to get.
long finish_call(int tid, Thread* thread, bool has_one_uid, long result);

// paths.c: a thread's memory, and the file that its call names.
typedef struct {
  char text[PATH_MAX + 1];
} Path;
unsigned long argument(const Thread* thread, int place);
// Returns the number of bytes, which is less than `size` where the thread's memory ends.
long peek(int tid, unsigned long address, void* to, size_t size);
void poke(int tid, unsigned long address, const void* from, size_t size);
void cut_last_part(char* path);
// These two return a descriptor for O_PATH, or -errno.
int open_subject(int tid, const Thread* thread);
int open_parent(int tid, const Thread* thread);
_Noreturn void refuse_call(int tid, const Thread* thread, const char* what);

// rights.c. With one uid the kernel takes every thread for root, so these say what another user could do.
// `wanted` has the bits R_OK, W_OK and X_OK.
bool is_allowed(const Thread* thread, int which_id, int fd, int wanted);
void require_rights(int tid, Thread* thread);
