// Runs a command, passes signals on to it, and reaps orphans. With `range` or `one`, which say what ids the user
// namespace has, it also traces the command: see calls.c.
//
// usage: init plain|range|one [COMMAND...]
#define _GNU_SOURCE
#include "init.h"

#include <linux/capability.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

// As a shell does, this runs a file that is no program as a script.
static long execute(char* file, char** argv, char** env) {
  const long result = SYS(execve, file, argv, env);
  if (result != -ENOEXEC) return result;
  argv[-1] = "sh";
  argv[0] = file;
  return SYS(execve, "/bin/sh", &argv[-1], env);
}

static long search_and_execute(char** argv, char** env) {
  for (const char* letter = argv[0]; *letter; letter++) {
    if (*letter == '/') return execute(argv[0], argv, env);
  }
  const char* path = NULL;
  for (char** variable = env; *variable && !path; variable++) path = after(*variable, "PATH=");
  long result = -ENOENT;
  for (; path && length(argv[0]) <= NAME_MAX; path++) {
    char file[PATH_MAX + NAME_MAX + 2];
    char* end = file;
    while (*path && *path != ':' && end < file + PATH_MAX) *end++ = *path++;
    put(put(end, end == file ? "" : "/"), argv[0]);
    if (execute(file, argv, env) == -EACCES) result = -EACCES;
    if (!*path) break;
  }
  return result;
}

static _Noreturn void become_command(char** argv, char** env) {
  // The command gets any terminal, and no signal that rocstack's caller has blocked or ignored.
  const int group = (int)SYS(getpid, 0);
  SYS(setpgid, 0, 0);
  SYS(ioctl, 0, TIOCSPGRP, &group);
  const uint64_t zeros[4] = {0};
  for (int signal = 1; signal <= 64; signal++) SYS(rt_sigaction, signal, zeros, NULL, 8);
  SYS(rt_sigprocmask, SIG_SETMASK, zeros, NULL, 8);

  long result = 0;
  if (argv[0]) {
    const char* name = argv[0];
    result = search_and_execute(argv, env);
    const char* why = result == -ENOENT ? " failed: No such file or directory\n" : " failed: Permission denied\n";
    SYS(write, 2, "exec ", 5);
    SYS(write, 2, name, length(name));
    SYS(write, 2, why, length(why));
    result = result == -ENOENT ? 127 : 126;
  }
  for (;;) SYS(exit_group, result);
}

static int start_command(char** argv, char** env, bool is_traced, bool has_one_uid) {
  int go[2] = {0};
  SYS(pipe2, go, O_CLOEXEC);
  const int child = (int)SYS(clone, SIGCHLD);
  if (child < 0) refuse("it cannot start a process", "");
  if (child == 0) {
    char nothing = 0;
    SYS(close, go[1]);
    SYS(read, go[0], &nothing, 1);
    if (is_traced) {
      install_filter(has_one_uid);
      // Only the tracer needs these, and the command loses them as it starts.
      SYS(prctl, PR_CAPBSET_DROP, CAP_SYS_ADMIN);
      SYS(prctl, PR_CAPBSET_DROP, CAP_SYS_PTRACE);
    }
    become_command(argv, env);
  }
  if (has_one_uid) load_owners();
  if (is_traced) trace(child, has_one_uid);
  SYS(close, go[1]);
  return child;
}

// The OCI runtime removes the container's cgroup as it ends, and with it the count of kills for want of memory.
static void save_memory_events(void) {
  long events = SYS(openat, AT_FDCWD, "/sys/fs/cgroup/memory.events", O_RDONLY);
  if (events < 0) events = SYS(openat, AT_FDCWD, "/sys/fs/cgroup/memory/memory.oom_control", O_RDONLY);
  char text[1024];
  const long size = SYS(read, events, text, sizeof text);
  if (size > 0) SYS(write, SYS(openat, AT_FDCWD, SHARED "/memory", O_WRONLY), text, size);
}

static int wait_for(int child) {
  const uint64_t all = UINT64_MAX;
  for (;;) {
    const long signal = SYS(rt_sigtimedwait, &all, NULL, NULL, 8);
    if (signal > 0 && signal != SIGCHLD) SYS(kill, child, signal);
    int status = 0;
    const int tid = (int)SYS(wait4, -1, &status, WNOHANG | __WALL);
    if (tid <= 0) continue;
    // One SIGCHLD may stand for several children.
    SYS(kill, 1, SIGCHLD);
    if (WIFSTOPPED(status)) {
      resume(tid, status);
    } else if (tid == child) {
      return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else {
      forget(tid);
    }
  }
}

_Noreturn void start(long* stack) {
  char** argv = (char**)&stack[1];
  char** env = &argv[stack[0] + 1];
  // The OCI runtime dies with rocstack, and the container with this process.
  SYS(prctl, PR_SET_PDEATHSIG, SIGKILL);
  const uint64_t all = UINT64_MAX;
  SYS(rt_sigprocmask, SIG_SETMASK, &all, NULL, 8);

  if (stack[0] < 2) refuse("usage: init plain|range|one [COMMAND...]", "");
  const bool has_one_uid = after(argv[1], "one");
  const int status = wait_for(start_command(&argv[2], env, !after(argv[1], "plain"), has_one_uid));
  if (has_one_uid) save_owners();
  save_memory_events();
  for (;;) SYS(exit_group, status);
}
