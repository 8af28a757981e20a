// What a thread that has become another user may do, by the owners and modes of files.
//
// A call that it may not make is refused, and not failed: its other groups, or a setuid program, might allow it.
#define _GNU_SOURCE
#include <unistd.h>

#include "init.h"

static bool has_bits(uint32_t uid, uint32_t gid, int fd, int wanted) {
  struct stat file = {0};
  // Devices and pipes have no owner that matters here.
  if (SYS(fstat, fd, &file) < 0 || !(S_ISREG(file.st_mode) || S_ISDIR(file.st_mode))) return true;
  const Owner owner = owner_of(fd);
  int shift = owner.gid == gid ? 3 : 0;
  if (owner.uid == uid) shift = 6;
  return ((file.st_mode >> shift) & wanted) == (mode_t)wanted;
}

bool is_allowed(const Thread* thread, int which_id, int fd, int wanted) {
  const uint32_t uid = thread->ids[kUids][which_id];
  const uint32_t gid = thread->ids[kGids][which_id];
  Path path = {0};
  const FdPath link = path_of_fd(fd);
  SYS(readlinkat, AT_FDCWD, link.text, path.text, PATH_MAX);
  if (!uid || path.text[0] != '/' || after(path.text, "/proc/")) return true;
  bool may = has_bits(uid, gid, fd, wanted);
  while (may && path.text[1]) {
    cut_last_part(path.text);
    const int folder = (int)SYS(openat, AT_FDCWD, path.text, O_PATH);
    may = has_bits(uid, gid, folder, X_OK);
    SYS(close, folder);
  }
  return may;
}

static bool may_change_folder(int tid, const Thread* thread, int file) {
  const int folder = open_parent(tid, thread);
  struct stat found = {0};
  SYS(fstat, folder, &found);
  const uint32_t uid = thread->ids[kUids][kEffective];
  const bool is_guarded = found.st_mode & S_ISVTX && file >= 0 && owner_of(file).uid != uid;
  const bool may = is_allowed(thread, kEffective, folder, W_OK | X_OK) && (!is_guarded || owner_of(folder).uid == uid);
  SYS(close, folder);
  return may;
}

static bool may_call(int tid, const Thread* thread, int file) {
  const Watched* call = thread->call;
  const uint32_t uid = thread->ids[kUids][kEffective];
  const unsigned long flags = argument(thread, call->flags);
  switch (call->kind) {
    case kOpen: {
      if (file < 0) return !(flags & O_CREAT) || may_change_folder(tid, thread, file);
      const int wanted = ((flags & O_ACCMODE) != O_WRONLY ? R_OK : 0) | (flags & O_ACCMODE ? W_OK : 0);
      return is_allowed(thread, kEffective, file, flags & O_PATH ? 0 : wanted);
    }
    case kMknod:
    case kCreate:
      return file < 0 ? may_change_folder(tid, thread, file)
                      : is_allowed(thread, kEffective, file, call->is_variant ? 0 : W_OK);
    case kRemove:
    case kRename: return may_change_folder(tid, thread, file);
    case kExecute: return is_allowed(thread, kEffective, file, X_OK);
    case kStat:
    case kStatx: return !call->path || flags & AT_EMPTY_PATH || is_allowed(thread, kEffective, file, 0);
    case kChmod: return file < 0 || owner_of(file).uid == uid;
    case kChown: {
      const uint32_t new_uid = argument(thread, call->rest);
      return file < 0 || (owner_of(file).uid == uid && (new_uid == uid || new_uid == UNCHANGED));
    }
    default: return true;
  }
}

static void require_one(int tid, const Thread* thread) {
  const int file = open_subject(tid, thread);
  if (!may_call(tid, thread, file)) refuse_call(tid, thread, "a user other than root may have no right to the file ");
  SYS(close, file);
}

void require_rights(int tid, Thread* thread) {
  const Watched* call = thread->call;
  if (!call->fd && !call->path) return;
  require_one(tid, thread);
  if (call->kind != kRename) return;
  // The new name follows the old one among the arguments.
  Watched target = *call;
  target.fd *= 3;
  target.path *= 2;
  thread->call = &target;
  require_one(tid, thread);
  thread->call = call;
}
