// Stops a command's threads at the system calls that calls.c watches.
//
// This uses ptrace. A preloaded library, such as fakeroot's, would miss static programs and show in the build's
// variables. With seccomp's own notifications, any signal could fail a `stat` with EINTR.
#define _GNU_SOURCE
#include <elf.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "init.h"

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define ARGUMENTS(r) {(r).rdi, (r).rsi, (r).rdx, (r).r10, (r).r8, (r).r9}
#define RESULT(r) (r).rax
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define ARGUMENTS(r) {(r).regs[0], (r).regs[1], (r).regs[2], (r).regs[3], (r).regs[4], (r).regs[5]}
#define RESULT(r) (r).regs[0]
#endif

// The filter says which of kWatched a call is, or this.
enum { kOtherArchitecture = 0xffff };
#define LOAD(field) (struct sock_filter) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define JUMP(test, value, yes, no) (struct sock_filter) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, yes, no)
#define RETURN(action) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, action)

static bool is_one_uid;

static Thread* thread_of(unsigned long tid) {
  // The kernel's greatest tid is below 1 << 22.
  static Thread* blocks[1 << 12];
  Thread** block = &blocks[tid >> 10];
  if (!*block) {
    const long memory = SYS(mmap, NULL, sizeof(Thread) << 10, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory < 0) refuse("it ran out of memory", "");
    *block = (Thread*)memory;
  }
  return &(*block)[tid % 1024];
}

// The bits of which a call's flags must have one for it to be watched, or 0.
static uint32_t flags_that_matter(Kind kind, bool has_one_uid) {
  if (kind == kOpen && !has_one_uid) return O_WRONLY | O_RDWR;
  return kind == kClone ? CLONE_UNTRACED : 0;
}

void install_filter(bool has_one_uid) {
  struct sock_filter code[256];
  struct sock_filter* next = code;
  *next++ = LOAD(arch);
  *next++ = JUMP(BPF_JEQ, ARCHITECTURE, 1, 0);
  *next++ = RETURN(has_one_uid ? SECCOMP_RET_TRACE | kOtherArchitecture : SECCOMP_RET_ALLOW);
  *next++ = LOAD(nr);
  for (size_t i = 0; i < kWatchedCount; i++) {
    const Watched* call = &kWatched[i];
    if (call->kind >= kCreate && !has_one_uid) continue;
    const uint32_t bits = flags_that_matter(call->kind, has_one_uid);
    *next++ = JUMP(BPF_JEQ, call->number, 0, bits ? 4 : 1);
    if (bits) {
      *next = LOAD(args);
      next++->k += (call->flags - 1) * sizeof(uint64_t);
      *next++ = JUMP(BPF_JSET, bits, 1, 0);
      *next++ = RETURN(SECCOMP_RET_ALLOW);
    }
    // Every caller of openat2 falls back on openat, whose flags the filter can see.
    *next++ = RETURN(call->kind == kOpenat2 ? SECCOMP_RET_ERRNO | ENOSYS : SECCOMP_RET_TRACE | i);
  }
  *next++ = RETURN(SECCOMP_RET_ALLOW);
  const struct sock_fprog program = {next - code, code};
  if (SYS(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0) refuse("the kernel has no seccomp filters", "");
}

void trace(int child, bool has_one_uid) {
  is_one_uid = has_one_uid;
  thread_of(child)->has_ids = true;
  const long options =
      PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
  if (SYS(ptrace, PTRACE_SEIZE, child, 0, options) < 0) refuse("this machine forbids ptrace", "");
}

void forget(int tid) { *thread_of(tid) = (Thread){0}; }

// Returns how the thread is to go on.
static long at_entry(int tid) {
  unsigned long index = 0;
  struct user_regs_struct registers = {0};
  struct iovec all = {&registers, sizeof registers};
  if (SYS(ptrace, PTRACE_GETEVENTMSG, tid, 0, &index) < 0) return PTRACE_CONT;
  if (index >= kWatchedCount) refuse("it ran a 32-bit program", "");
  if (SYS(ptrace, PTRACE_GETREGSET, tid, NT_PRSTATUS, &all) < 0) return PTRACE_CONT;
  const unsigned long args[6] = ARGUMENTS(registers);
  Thread* thread = thread_of(tid);
  thread->call = &kWatched[index];
  __builtin_memcpy(thread->args, args, sizeof args);
  return begin_call(tid, thread, is_one_uid) ? PTRACE_SYSCALL : PTRACE_CONT;
}

static void at_exit(int tid) {
  struct user_regs_struct registers = {0};
  struct iovec all = {&registers, sizeof registers};
  if (SYS(ptrace, PTRACE_GETREGSET, tid, NT_PRSTATUS, &all) < 0) return;
  RESULT(registers) = finish_call(tid, thread_of(tid), is_one_uid, (long)RESULT(registers));
  SYS(ptrace, PTRACE_SETREGSET, tid, NT_PRSTATUS, &all);
}

static void pass_ids_on(int parent) {
  unsigned long tid = 0;
  if (SYS(ptrace, PTRACE_GETEVENTMSG, parent, 0, &tid) < 0) return;
  Thread* child = thread_of(tid);
  __builtin_memcpy(child->ids, thread_of(parent)->ids, sizeof child->ids);
  if (child->waits_for_ids) SYS(ptrace, PTRACE_CONT, tid, 0, 0);
  child->has_ids = true;
  child->waits_for_ids = false;
}

void resume(int tid, int status) {
  long request = PTRACE_CONT;
  int signal = 0;
  switch (status >> 16) {
    case PTRACE_EVENT_SECCOMP: request = at_entry(tid); break;
    case PTRACE_EVENT_FORK:
    case PTRACE_EVENT_VFORK:
    case PTRACE_EVENT_CLONE: pass_ids_on(tid); break;
    case PTRACE_EVENT_STOP:
      // A new thread's first stop may be seen before its parent's.
      thread_of(tid)->waits_for_ids = !thread_of(tid)->has_ids;
      if (thread_of(tid)->waits_for_ids) return;
      if (WSTOPSIG(status) != SIGTRAP) request = PTRACE_LISTEN;
      break;
    default:
      if (WSTOPSIG(status) == (SIGTRAP | 0x80)) {
        at_exit(tid);
      } else {
        signal = WSTOPSIG(status);
      }
  }
  SYS(ptrace, request, tid, 0, signal);
}
