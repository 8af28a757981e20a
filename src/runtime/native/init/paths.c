// Reads and writes a stopped thread's memory, and finds the file that its call names.
#define _GNU_SOURCE
#include <sys/uio.h>

#include "init.h"

unsigned long argument(const Thread* thread, int place) { return place ? thread->args[place - 1] : 0; }

long peek(int tid, unsigned long address, void* to, size_t size) {
  const size_t in_page = 4096 - address % 4096;
  const size_t first = size < in_page ? size : in_page;
  const struct iovec ours = {to, size};
  const struct iovec theirs[] = {{(void*)address, first}, {(void*)(address + first), size - first}};
  const long result = SYS(process_vm_readv, tid, &ours, 1, theirs, 2, 0);
  if (result == -EPERM || result == -ENOSYS) refuse("this machine forbids ptrace", "");
  return result;
}

void poke(int tid, unsigned long address, const void* from, size_t size) {
  const struct iovec ours = {(void*)from, size};
  const struct iovec theirs = {(void*)address, size};
  SYS(process_vm_writev, tid, &ours, 1, &theirs, 1, 0);
}

static void read_path(int tid, const Thread* thread, Path* path) {
  const unsigned long address = argument(thread, thread->call->path);
  const long size = address ? peek(tid, address, path->text, PATH_MAX) : 0;
  path->text[size > 0 ? size : 0] = 0;
}

// Opens `path` as the thread's call would find it.
static int open_path(int tid, const Thread* thread, const char* path, int flags) {
  static const char* const kOwn[][2] = {{"/proc/self/", "/"},    {"/proc/thread-self/", "/"}, {"/dev/fd/", "/fd/"},
                                        {"/dev/stdin", "/fd/0"}, {"/dev/stdout", "/fd/1"},    {"/dev/stderr", "/fd/2"}};
  char other[PATH_MAX + 64];
  char* end = put_number(put(other, "/proc/"), tid);
  for (size_t i = 0; i < COUNT(kOwn); i++) {
    const char* tail = after(path, kOwn[i][0]);
    if (!tail) continue;
    put(put(end, kOwn[i][1]), tail);
    return (int)SYS(openat, AT_FDCWD, other, O_PATH | flags);
  }
  const int fd = thread->call->fd ? (int)argument(thread, thread->call->fd) : AT_FDCWD;
  if (path[0] == '/') {
    put(end, "/root");
    while (*path == '/') path++;
  } else if (fd == AT_FDCWD) {
    put(end, "/cwd");
  } else {
    put_number(put(end, "/fd/"), fd);
  }
  const int folder = (int)SYS(openat, AT_FDCWD, other, O_PATH);
  if (folder < 0 || !path[0]) return folder;
  const int file = (int)SYS(openat, folder, path, O_PATH | flags);
  SYS(close, folder);
  return file;
}

int open_subject(int tid, const Thread* thread) {
  const Watched* call = thread->call;
  const bool is_link = call->kind != kOpen && (call->is_variant || argument(thread, call->flags) & AT_SYMLINK_NOFOLLOW);
  Path path;
  read_path(tid, thread, &path);
  return open_path(tid, thread, path.text, is_link ? O_NOFOLLOW : 0);
}

_Noreturn void refuse_call(int tid, const Thread* thread, const char* what) {
  Path path;
  read_path(tid, thread, &path);
  refuse(what, path.text);
}

void cut_last_part(char* path) {
  size_t end = length(path);
  while (end > 1 && path[end - 1] == '/') end--;
  while (end > 0 && path[end - 1] != '/') end--;
  path[end] = 0;
}

int open_parent(int tid, const Thread* thread) {
  Path path;
  read_path(tid, thread, &path);
  cut_last_part(path.text);
  return open_path(tid, thread, path.text, 0);
}
