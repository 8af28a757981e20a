// The owners that files would have, where the kernel knows only one uid. helper/owners.rs reads and writes the same.
//
// A file or folder has its owner in an attribute. A link or a pipe can have none, so those are in a table. Between
// containers the table is a file, with an Owner, a path and a NUL for each.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/resource.h>

#include "init.h"

typedef struct {
  dev_t device;
  ino_t inode;
  // While this is open, the inode keeps its number, and no other can get it.
  int fd;
  // The next in its bucket. The first of `nodes` stands for none.
  uint32_t next;
  Owner owner;
} Node;

static Node nodes[1 << 18];
static uint32_t node_count;
static uint32_t buckets[1 << 14];

FdPath path_of_fd(int fd) {
  FdPath path;
  put_number(put(path.text, "/proc/self/fd/"), fd);
  return path;
}

static bool has_attributes(const struct stat* file) { return S_ISREG(file->st_mode) || S_ISDIR(file->st_mode); }

static Node* find(const struct stat* file) {
  for (uint32_t i = buckets[file->st_ino % COUNT(buckets)]; i; i = nodes[i].next) {
    if (nodes[i].inode == file->st_ino && nodes[i].device == file->st_dev) return &nodes[i];
  }
  return NULL;
}

Owner owner_of(int fd) {
  Owner owner = {0, 0};
  struct stat file = {0};
  if (SYS(fstat, fd, &file) < 0) return owner;
  if (has_attributes(&file)) {
    const FdPath path = path_of_fd(fd);
    SYS(getxattr, path.text, OWNER_ATTRIBUTE, &owner, sizeof owner);
    return owner;
  }
  const Node* node = find(&file);
  return node ? node->owner : owner;
}

void set_owner(int fd, Owner owner) {
  const bool is_root = !owner.uid && !owner.gid;
  struct stat file = {0};
  SYS(fstat, fd, &file);
  if (has_attributes(&file)) {
    const FdPath path = path_of_fd(fd);
    if (is_root) {
      SYS(removexattr, path.text, OWNER_ATTRIBUTE);
    } else if (SYS(setxattr, path.text, OWNER_ATTRIBUTE, &owner, sizeof owner, 0) < 0) {
      refuse("it gave an owner to a file on a file system that is full or has no user attributes", "");
    }
    return;
  }
  Node* node = find(&file);
  if (!node && !is_root) {
    const int kept = (int)SYS(dup, fd);
    // A few descriptors stay free for other work.
    const int spare = (int)SYS(fcntl, fd, F_DUPFD, kept + 8);
    if (kept < 0 || spare < 0 || ++node_count == COUNT(nodes)) {
      refuse("more of its links have an owner than `ulimit -Hn` allows", "");
    }
    SYS(close, spare);
    uint32_t* bucket = &buckets[file.st_ino % COUNT(buckets)];
    node = &nodes[node_count];
    *node = (Node){file.st_dev, file.st_ino, kept, *bucket, owner};
    *bucket = node_count;
  }
  if (node) node->owner = owner;
}

void load_owners(void) {
  struct rlimit files = {0};
  SYS(prlimit64, 0, RLIMIT_NOFILE, NULL, &files);
  files.rlim_cur = files.rlim_max;
  SYS(prlimit64, 0, RLIMIT_NOFILE, &files, NULL);

  const long table = SYS(openat, AT_FDCWD, SHARED "/owners", O_RDONLY);
  struct stat file = {0};
  if (SYS(fstat, table, &file) < 0 || file.st_size == 0) return;
  const char* next = (const char*)SYS(mmap, NULL, file.st_size, PROT_READ, MAP_PRIVATE, table, 0);
  for (const char* end = next + file.st_size; next < end;) {
    Owner owner;
    __builtin_memcpy(&owner, next, sizeof owner);
    const char* path = next + sizeof owner;
    const int fd = (int)SYS(openat, AT_FDCWD, path, O_PATH | O_NOFOLLOW);
    if (fd >= 0) set_owner(fd, owner);
    SYS(close, fd);
    next = path + length(path) + 1;
  }
}

void save_owners(void) {
  const long table = SYS(openat, AT_FDCWD, SHARED "/owners", O_WRONLY | O_TRUNC);
  for (uint32_t i = 1; i <= node_count; i++) {
    struct {
      Owner owner;
      char path[PATH_MAX + 1];
    } line;
    line.owner = nodes[i].owner;
    const FdPath link = path_of_fd(nodes[i].fd);
    const long size = SYS(readlinkat, AT_FDCWD, link.text, line.path, PATH_MAX);
    struct stat file = {0};
    SYS(fstat, nodes[i].fd, &file);
    if (file.st_nlink == 0) continue;
    if (size < 0) refuse("it gave an owner to a link whose path is too long", "");
    line.path[size] = 0;
    const long whole = (long)sizeof(Owner) + size + 1;
    if (SYS(write, table, &line, whole) != whole) refuse("there is no space for the owners of its links", "");
  }
}
