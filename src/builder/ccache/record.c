/* Preloaded into a real compiler and its children. It logs each file that they read, look for or write.
 *
 * A compiler's own depfile would not do. It lacks the headers of HIP's device code, those of -isystem under -MMD,
 * what the assembler includes, and each place where a header was looked for in vain. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "ccache.h"

/* The layers beneath are read-only, and objects are given only to a build on the same ones. */
static bool is_beneath(const char* path) {
  static const char* const folders[] = {"/usr/", "/opt/", "/lib", "/bin/", "/etc/", "/proc/", "/sys/", HOME, NULL};
  const char* prefix = getenv("ROCSTACK_CCACHE_PREFIX");
  if (prefix && starts_with(path, prefix) && path[strlen(prefix)] == '/') return false;
  /* These lead from /proc to the build's own files. */
  if (strstr(path, "/cwd/") || strstr(path, "/fd/") || strstr(path, "/root/")) return false;
  for (const char* const* folder = folders; *folder; folder++)
    if (starts_with(path, *folder)) return true;
  /* clang lists it, in search of ROCm. */
  return strcmp(path, "/opt") == 0;
}

static void note(char kind, const char* path) {
  static int log = -1;
  if (!path || !*path || is_beneath(path)) return;
  const char* name = getenv(LOG_VARIABLE);
  if (!name) return;
  const int saved = errno;
  if (log < 0) log = (int)syscall(SYS_openat, AT_FDCWD, name, O_WRONLY | O_APPEND | O_CLOEXEC);
  const struct iovec entry[] = {{&kind, 1}, {(void*)path, strlen(path) + 1}};
  /* With a gap in the log, the object must not be kept. */
  if (writev(log, entry, 2) != (ssize_t)strlen(path) + 2) unlink(name);
  errno = saved;
}

/* Notes each place in a variable such as PATH where a file of this name would have been found first. */
static void note_search(const char* variable, const char* found) {
  const char* list = getenv(variable);
  char* folders = list && *found ? joined(list, "") : NULL;
  struct stat status;
  for (const char* folder = NULL; (folder = strsep(&folders, ":"));) {
    const char* path = joined(*folder ? folder : ".", joined("/", basename(found)));
    if (status_of(path, &status)) return;
    note(ABSENT, path);
  }
}

static int note_library(struct dl_phdr_info* library, size_t size, void* unused) {
  (void)size;
  (void)unused;
  note(FOUND, library->dlpi_name);
  note_search("LD_LIBRARY_PATH", library->dlpi_name);
  return 0;
}

static int count_loads(struct dl_phdr_info* library, size_t size, void* loads) {
  (void)size;
  *(unsigned long long*)loads = library->dlpi_adds;
  return 1;
}

/* The loader opens a plugin by no function that can be wrapped, so the libraries are listed whenever there are more. */
__attribute__((destructor)) static void note_libraries(void) {
  static unsigned long long noted;
  unsigned long long loads = 0;
  dl_iterate_phdr(count_loads, &loads);
  if (loads == noted) return;
  noted = loads;
  const int saved = errno;
  dl_iterate_phdr(note_library, NULL);
  errno = saved;
}

static void note_call(intptr_t folder, const char* path, bool has_failed, bool writes) {
  note_libraries();
  if (has_failed && errno == EFAULT) return;
  if (path && *path && *path != '/' && (int)folder != AT_FDCWD)
    note(UNKNOWN, path);
  else if (has_failed && (errno == ENOENT || errno == ENOTDIR))
    note(ABSENT, path);
  else
    note(writes ? WRITTEN : FOUND, path);
}

/* Wraps a function of up to five arguments, each of which fits a register. */
typedef intptr_t Call(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t);
#define WRAP(name, folder, path, has_failed, writes)                                 \
  Call wrap_##name __asm__(#name);                                                   \
  intptr_t wrap_##name(intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e) { \
    static Call* real;                                                               \
    if (!real) real = (Call*)dlsym(RTLD_NEXT, #name);                                \
    const intptr_t result = real(a, b, c, d, e);                                     \
    note_call(folder, (const char*)(path), has_failed, writes);                      \
    return result;                                                                   \
  }
#define FAILED ((int)result < 0)
#define OPEN(name) WRAP(name, AT_FDCWD, a, FAILED, (b & O_ACCMODE) != O_RDONLY)
#define OPEN_AT(name) WRAP(name, a, b, FAILED, (c & O_ACCMODE) != O_RDONLY)
#define OPEN_STREAM(name) WRAP(name, AT_FDCWD, a, !result, strpbrk((const char*)b, "wa+") != NULL)
#define LOOK(name, folder, path) WRAP(name, folder, path, FAILED, false)

OPEN(open)
OPEN(open64)
OPEN(__open_2)
OPEN(__open64_2)
OPEN_AT(openat)
OPEN_AT(openat64)
OPEN_STREAM(fopen)
OPEN_STREAM(fopen64)
LOOK(access, AT_FDCWD, a)
LOOK(stat, AT_FDCWD, a)
LOOK(stat64, AT_FDCWD, a)
LOOK(__xstat, AT_FDCWD, b)
LOOK(__xstat64, AT_FDCWD, b)
LOOK(fstatat, a, b)
LOOK(fstatat64, a, b)
LOOK(statx, a, b)
WRAP(rename, AT_FDCWD, b, FAILED, true)
/* No fact describes a folder's listing, which gcc takes of precompiled headers. */
Call wrap_opendir __asm__("opendir");
intptr_t wrap_opendir(intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e) {
  const intptr_t result = ((Call*)dlsym(RTLD_NEXT, "opendir"))(a, b, c, d, e);
  note(result ? UNKNOWN : ABSENT, (const char*)a);
  return result;
}

/* A compiler or an assembler that the script has unpacked or built is an input too. */
__attribute__((constructor)) static void start(void) {
  char program[PATH_MAX] = "";
  if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) note(FOUND, program);
  note_search("PATH", program_invocation_short_name);
  note_libraries();
}
