// What a build's system calls do in a user namespace, so that its layer is the one that root would make.
//
// With a range of ids, the kernel does the work, and a call that needs more is refused. With one uid, files and
// threads are also given the owners and ids that they ask for. A refusal ends the container: a script may ignore a
// call that fails, and would then leave other bytes.
#define _GNU_SOURCE
#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "init.h"

const Watched kWatched[] = {
#if defined(__x86_64__)
    {SYS_stat, kStat, .path = 1, .rest = 2},
    {SYS_lstat, kStat, .path = 1, .rest = 2, .is_variant = true},
    {SYS_open, kOpen, .path = 1, .flags = 2, .rest = 3},
    {SYS_creat, kCreate, .path = 1},
    {SYS_mkdir, kCreate, .path = 1, .is_variant = true},
    {SYS_symlink, kCreate, .path = 2, .is_variant = true},
    {SYS_mknod, kMknod, .path = 1, .rest = 2, .is_variant = true},
    {SYS_chown, kChown, .path = 1, .rest = 2},
    {SYS_lchown, kChown, .path = 1, .rest = 2, .is_variant = true},
    {SYS_chmod, kChmod, .path = 1, .rest = 2},
    {SYS_unlink, kRemove, .path = 1, .is_variant = true},
    {SYS_rmdir, kRemove, .path = 1, .is_variant = true},
    {SYS_link, kRemove, .path = 2, .is_variant = true},
    {SYS_rename, kRename, .path = 1, .is_variant = true},
    {SYS_access, kAccess, .path = 1, .rest = 2},
#endif
    {SYS_fchmodat, kChmod, .fd = 1, .path = 2, .rest = 3},
    {SYS_fchmod, kChmod, .fd = 1, .rest = 2},
    {SYS_unlinkat, kRemove, .fd = 1, .path = 2, .is_variant = true},
    // A new name takes the same rights as a removal.
    {SYS_linkat, kRemove, .fd = 3, .path = 4, .is_variant = true},
    {SYS_renameat, kRename, .fd = 1, .path = 2, .is_variant = true},
    {SYS_renameat2, kRename, .fd = 1, .path = 2, .is_variant = true},
    {SYS_execve, kExecute, .path = 1},
    {SYS_faccessat, kAccess, .fd = 1, .path = 2, .rest = 3},
    {SYS_newfstatat, kStat, .fd = 1, .path = 2, .rest = 3, .flags = 4},
    {SYS_fstat, kStat, .fd = 1, .rest = 2},
    {SYS_statx, kStatx, .fd = 1, .path = 2, .flags = 3, .rest = 5},
    {SYS_openat, kOpen, .fd = 1, .path = 2, .flags = 3, .rest = 4},
    {SYS_mkdirat, kCreate, .fd = 1, .path = 2, .is_variant = true},
    {SYS_symlinkat, kCreate, .fd = 2, .path = 3, .is_variant = true},
    {SYS_mknodat, kMknod, .fd = 1, .path = 2, .rest = 3, .is_variant = true},
    {SYS_fchownat, kChown, .fd = 1, .path = 2, .rest = 3, .flags = 5},
    {SYS_fchown, kChown, .fd = 1, .rest = 2},
    {SYS_listxattr, kListAttributes, .rest = 2},
    {SYS_llistxattr, kListAttributes, .rest = 2},
    {SYS_flistxattr, kListAttributes, .rest = 2},
    {SYS_setxattr, kSetAttribute, .path = 1, .rest = 2},
    {SYS_lsetxattr, kSetAttribute, .path = 1, .rest = 2, .is_variant = true},
    {SYS_fsetxattr, kSetAttribute, .fd = 1, .rest = 2},
    // For these, `rest` is the number of ids that the call takes.
    {SYS_setuid, kSetId, .rest = 1},
    {SYS_setreuid, kSetId, .rest = 2},
    {SYS_setresuid, kSetId, .rest = 3},
    {SYS_setgid, kSetId, .rest = 1, .is_variant = true},
    {SYS_setregid, kSetId, .rest = 2, .is_variant = true},
    {SYS_setresgid, kSetId, .rest = 3, .is_variant = true},
    // For these, it is 1 for the real id and 2 for the effective one.
    {SYS_getuid, kGetId, .rest = 1},
    {SYS_geteuid, kGetId, .rest = 2},
    {SYS_getgid, kGetId, .rest = 1, .is_variant = true},
    {SYS_getegid, kGetId, .rest = 2, .is_variant = true},
    {SYS_getresuid, kGetIds, .rest = 1},
    {SYS_getresgid, kGetIds, .rest = 1, .is_variant = true},
    {SYS_setgroups, kSetGroups, .rest = 1},
    {SYS_getgroups, kGetGroups, .rest = 1},
    {SYS_ptrace, kPtrace, .rest = 1},
    {SYS_clone, kClone, .flags = 1},
    // Older headers have no names for faccessat2, fchmodat2 and openat2.
    {439, kAccess, .fd = 1, .path = 2, .rest = 3, .flags = 4},
    {452, kChmod, .fd = 1, .path = 2, .rest = 3, .flags = 4},
    {437, kOpenat2, .rest = 1},
};
const size_t kWatchedCount = COUNT(kWatched);

static const unsigned long* rest(const Thread* thread) { return &thread->args[thread->call->rest - 1]; }

static bool is_root(Owner owner) { return !owner.uid && !owner.gid; }

// Works out who is to own the file that a call makes. Says whether that is anyone but root.
static bool begin_creating(int tid, Thread* thread) {
  const bool is_nameless = (argument(thread, thread->call->flags) & O_TMPFILE) == O_TMPFILE;
  int fd = open_subject(tid, thread);
  if (fd >= 0 && !is_nameless) {
    SYS(close, fd);
    return false;
  }
  if (!is_nameless) fd = open_parent(tid, thread);
  thread->owner = (Owner){thread->ids[kUids][kEffective], thread->ids[kGids][kEffective]};
  struct stat folder = {0};
  if (SYS(fstat, fd, &folder) == 0 && folder.st_mode & S_ISGID) thread->owner.gid = owner_of(fd).gid;
  SYS(close, fd);
  return !is_root(thread->owner);
}

// A write takes these bits from a file, unless the writer is the machine's own root.
static bool is_set_id(unsigned long mode) { return mode & S_ISUID || (mode & S_ISGID && mode & S_IXGRP); }

static struct stat stat_subject(int tid, const Thread* thread) {
  struct stat file = {0};
  const int fd = open_subject(tid, thread);
  SYS(fstat, fd, &file);
  SYS(close, fd);
  return file;
}

static bool begin_open(int tid, Thread* thread, bool has_one_uid) {
  const unsigned long flags = argument(thread, thread->call->flags);
  if (flags & (O_WRONLY | O_RDWR)) {
    const mode_t mode = stat_subject(tid, thread).st_mode;
    if (mode ? S_ISREG(mode) && is_set_id(mode) : flags & O_CREAT && is_set_id(rest(thread)[0])) {
      refuse_call(tid, thread, "it writes to a setuid or setgid file ");
    }
  }
  return has_one_uid && (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) && begin_creating(tid, thread);
}

// The machine's own root has no id here, so its devices and the kernel's files seem to be nobody's.
static bool begin_stat(int tid, Thread* thread, bool has_one_uid) {
  const int fd = open_subject(tid, thread);
  struct stat file = {0};
  struct statfs system = {0};
  if (SYS(fstat, fd, &file) == 0 && file.st_uid == 65534) SYS(fstatfs, fd, &system);
  const bool is_the_machines = file.st_uid == 65534 && (S_ISCHR(file.st_mode) || system.f_type == PROC_SUPER_MAGIC ||
                                                        system.f_type == SYSFS_MAGIC);
  thread->owner = has_one_uid ? owner_of(fd) : (Owner){0, 0};
  SYS(close, fd);
  return is_the_machines || !is_root(thread->owner);
}

static void finish_creating(int tid, const Thread* thread, long result) {
  char path[64];
  put_number(put(put_number(put(path, "/proc/"), tid), "/fd/"), result);
  const int fd = thread->call->kind == kOpen ? (int)SYS(openat, AT_FDCWD, path, O_PATH) : open_subject(tid, thread);
  if (fd >= 0) set_owner(fd, thread->owner);
  SYS(close, fd);
}

static long finish_chown(int tid, const Thread* thread, long result) {
  const int fd = open_subject(tid, thread);
  if (fd < 0) return result;
  // A change to root has the call's side effects: the file is copied up, and loses its setuid bit and capabilities.
  if (result == -EINVAL) result = SYS(fchownat, fd, "", 0, 0, AT_EMPTY_PATH);
  if (result == 0) {
    Owner owner = owner_of(fd);
    if ((uint32_t)rest(thread)[0] != UNCHANGED) owner.uid = rest(thread)[0];
    if ((uint32_t)rest(thread)[1] != UNCHANGED) owner.gid = rest(thread)[1];
    set_owner(fd, owner);
  }
  SYS(close, fd);
  return result;
}

static long finish_access(int tid, const Thread* thread) {
  const int fd = open_subject(tid, thread);
  const int which_id = argument(thread, thread->call->flags) & AT_EACCESS ? kEffective : kReal;
  const bool may = is_allowed(thread, which_id, fd, (int)rest(thread)[0]);
  SYS(close, fd);
  return may ? 0 : -EACCES;
}

static long set_ids(Thread* thread) {
  const uint32_t* uids = thread->ids[kUids];
  uint32_t* ids = thread->ids[thread->call->is_variant];
  uint32_t wanted[3] = {thread->args[0], thread->args[1], thread->args[2]};
  if (thread->call->rest == 1) {
    wanted[kEffective] = wanted[kReal];
    wanted[kReal] = wanted[kSaved] = uids[kEffective] ? UNCHANGED : wanted[kReal];
  } else if (thread->call->rest == 2) {
    wanted[kSaved] = wanted[kReal] == UNCHANGED ? UNCHANGED : wanted[kEffective];
  }
  // apt makes sure that there is no way back to root.
  const bool has_left_root = uids[kReal] && uids[kEffective] && uids[kSaved];
  for (int i = 0; i < 3; i++) {
    if (wanted[i] == 0 && ids[i] != 0 && has_left_root) return -EPERM;
  }
  for (int i = 0; i < 3; i++) {
    if (wanted[i] != UNCHANGED) ids[i] = wanted[i];
  }
  return 0;
}

// Takes the owner's attribute out of a list, or a program could copy it to another file.
static long hide_attribute(int tid, const Thread* thread, long size) {
  static char names[XATTR_LIST_MAX + 1];
  if (size <= 0 || size > XATTR_LIST_MAX || !rest(thread)[1]) return size;
  if (peek(tid, rest(thread)[0], names, size) != size) return size;
  names[size] = 0;
  for (long at = 0; at < size; at += (long)length(&names[at]) + 1) {
    const char* tail = after(&names[at], OWNER_ATTRIBUTE);
    if (!tail || *tail) continue;
    size -= sizeof OWNER_ATTRIBUTE;
    poke(tid, rest(thread)[0] + at, tail + 1, size - at);
    break;
  }
  return size;
}

// A layer keeps no ACL, but only what one does to the mode. So the ACL is set with root in place of each other id.
static long set_acl(int tid, const Thread* thread) {
  char name[XATTR_NAME_MAX + 1] = {0};
  // A version, and then a tag with permissions, and an id, for each entry.
  uint32_t words[1024] = {0};
  const size_t size = rest(thread)[2];
  peek(tid, rest(thread)[0], name, XATTR_NAME_MAX);
  if (!after(name, "system.posix_acl_") || size > sizeof words) return -EINVAL;
  peek(tid, rest(thread)[1], words, size);
  for (size_t i = 2; i < size / sizeof words[0]; i += 2) {
    if (words[i] != UNCHANGED) words[i] = 0;
  }
  const int fd = open_subject(tid, thread);
  const FdPath path = path_of_fd(fd);
  const long result = SYS(setxattr, path.text, name, words, size, rest(thread)[3]);
  SYS(close, fd);
  return result;
}

bool begin_call(int tid, Thread* thread, bool has_one_uid) {
  const uint32_t* ids = thread->ids[thread->call->is_variant];
  if (thread->ids[kUids][kEffective]) require_rights(tid, thread);
  switch (thread->call->kind) {
    case kPtrace:
    case kClone: refuse("it uses ptrace, as debuggers and LeakSanitizer do", "");
    case kStat:
    case kStatx: return begin_stat(tid, thread, has_one_uid);
    case kChmod:
      // A program that gives an empty file its mode is about to write to it.
      if (!thread->call->path && is_set_id(rest(thread)[0]) && !stat_subject(tid, thread).st_size) {
        refuse("it writes to a setuid or setgid file", "");
      }
      return false;
    case kRemove:
    case kRename:
    case kExecute: return false;
    case kAccess: return thread->ids[kUids][kReal] || thread->ids[kUids][kEffective];
    case kMknod:
      if (S_ISCHR(rest(thread)[0]) || S_ISBLK(rest(thread)[0])) return true;
      return has_one_uid && begin_creating(tid, thread);
    case kOpen: return begin_open(tid, thread, has_one_uid);
    case kCreate: return begin_creating(tid, thread);
    case kGetId:
    case kGetIds: return ids[kReal] || ids[kEffective] || ids[kSaved];
    default: return true;
  }
}

long finish_call(int tid, Thread* thread, bool has_one_uid, long result) {
  const Watched* call = thread->call;
  if (call->kind == kMknod && result == -EPERM) refuse_call(tid, thread, "it makes the device ");
  if (result == 0 && (call->kind == kStat || call->kind == kStatx)) {
    const size_t offset = call->kind == kStat ? offsetof(struct stat, st_uid) : offsetof(struct statx, stx_uid);
    poke(tid, rest(thread)[0] + offset, &thread->owner, sizeof thread->owner);
  }
  if (!has_one_uid) {
    if (result == -EINVAL) refuse_call(tid, thread, "it uses an id that is beyond this user's subordinate ids ");
    return result;
  }
  const uint32_t* ids = thread->ids[call->is_variant];
  switch (call->kind) {
    case kMknod:
    case kOpen:
    case kCreate:
      if (result >= 0) finish_creating(tid, thread, result);
      return result;
    case kChown: return result == 0 || result == -EINVAL ? finish_chown(tid, thread, result) : result;
    case kAccess: return result == 0 ? finish_access(tid, thread) : result;
    case kSetId: return set_ids(thread);
    case kGetId: return ids[call->rest - 1];
    case kGetIds:
      for (int i = 0; i < 3; i++) poke(tid, thread->args[i], &ids[i], sizeof ids[i]);
      return result;
    case kSetGroups: return 0;
    case kGetGroups:
      if (thread->args[0]) poke(tid, thread->args[1], &thread->ids[kGids][kEffective], sizeof(uint32_t));
      return 1;
    case kListAttributes: return hide_attribute(tid, thread, result);
    case kSetAttribute: return result == -EINVAL ? set_acl(tid, thread) : result;
    default: return result;
  }
}
