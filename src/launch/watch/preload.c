/* Preloaded into every process of a bench. It notes where a rank runs, and holds a thread that crashes while
 * unwind.sh reads its stack. It wraps only the calls in mpi.c and exec.c, so a run that goes well pays only at
 * start-up.
 *
 * The library is linked against no C library, and so takes whichever the image has. It starts before all other
 * libraries, so that libraries with their own crash handlers, such as UCX, hand over to it. */
#define _GNU_SOURCE
#include "preload.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_SIZE = 1 << 16, UNWIND_SECONDS = 60 };

struct Launch launch;
/* The id of this process, once one of its threads has crashed. */
static int crashed;
/* The id of the process that loaded this library. A fork has another. */
static int first_pid;
/* Where the dynamic loader writes what it loads, or else empty. */
static char loader_log[256];

static int run_script(void* argument) {
  char** argv = (char**)argument;
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  alarm(UNWIND_SECONDS);
  char* const no_variables[] = {NULL};
  /* Not through exec.c, which would take this for a program that has escaped the watch. */
  syscall(SYS_execve, argv[0], argv, no_variables);
  return 127;
}

static void unwind_this_thread(int signal_number) {
  static _Alignas(16) char stack[STACK_SIZE];
  char pid[12], thread[12], number[12];
  (void)snprintf(pid, sizeof pid, "%d", getpid());
  (void)snprintf(thread, sizeof thread, "%d", (int)syscall(SYS_gettid));
  (void)snprintf(number, sizeof number, "%d", signal_number);
  char* argv[] = {"/rocstack/tools/unwind.sh", pid, launch.rank, thread, number, NULL};
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
  /* fork would run the libraries' own handlers, and copy the page tables of a huge process. */
  int child = clone(run_script, stack + sizeof stack, CLONE_VM | SIGCHLD, (void*)argv);
  while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR) continue;
}

/* The kernel writes a core file to the working folder. */
static void enter_core_folder(void) {
  char folder[64];
  if (*launch.rank)
    (void)snprintf(folder, sizeof folder, "/rocstack/cores/rank-%s", launch.rank);
  else
    (void)snprintf(folder, sizeof folder, "/rocstack/cores/process-%d", getpid());
  if (mkdir(folder, 0755) == 0 || errno == EEXIST) (void)!chdir(folder);
}

static void on_crash(int signal_number) {
  /* Only the first thread to crash gets past this. */
  if (__atomic_exchange_n(&crashed, getpid(), __ATOMIC_SEQ_CST) == getpid())
    for (;;) pause();
  unwind_this_thread(signal_number);
  enter_core_folder();
  struct sigaction action = {.sa_handler = SIG_DFL};
  sigaction(signal_number, &action, NULL);
  (void)raise(signal_number);
}

static void catch_crashes(void) {
  /* An alternate stack, for a main thread that has overflowed its own. */
  static _Alignas(16) char stack[STACK_SIZE];
  stack_t alternate;
  if (sigaltstack(NULL, &alternate) == 0 && alternate.ss_flags & SS_DISABLE) {
    alternate = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    sigaltstack(&alternate, NULL);
  }
  static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  for (size_t index = 0; index < sizeof signals / sizeof *signals; index++) {
    struct sigaction action;
    if (sigaction(signals[index], NULL, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action = (struct sigaction){.sa_handler = on_crash, .sa_flags = SA_ONSTACK};
    sigfillset(&action.sa_mask);
    sigaction(signals[index], &action, NULL);
  }
}

/* The variable's entry in `variables`, or else the NULL at their end. */
static char** find(char** variables, const char* name) {
  size_t length = strlen(name);
  while (*variables && (strncmp(*variables, name, length) != 0 || (*variables)[length] != '=')) variables++;
  return variables;
}

static const char* value_of(char** variables, const char* name) {
  const char* entry = *find(variables, name);
  return entry ? strchr(entry, '=') + 1 : "";
}

static void unset(char** variables, const char* name) {
  for (char** entry = find(variables, name); *entry; entry++) entry[0] = entry[1];
}

/* A rank's first process copies its status, which has its id and its CPUs. */
static void note_rank(char** variables) {
  const char* number = value_of(variables, "OMPI_COMM_WORLD_RANK");
  if (!*number) number = value_of(variables, "PMI_RANK");
  if (!*number) number = value_of(variables, "RANK");
  if (!*number || number[strspn(number, "0123456789")]) return;
  (void)snprintf(launch.rank, sizeof launch.rank, "%s", number);

  char path[64], status[8192];
  (void)snprintf(path, sizeof path, "/rocstack/evidence/%s.rank", launch.rank);
  int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (to < 0) return;
  int from = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
  if (from >= 0) {
    ssize_t length = read(from, status, sizeof status);
    if (length <= 0 || write(to, status, length) != length) unlink(path);
    close(from);
  }
  close(to);
}

/* If a script has asked for an RCCL log of its own, that must not go to the file that watch.sh named. */
static void yield_rccl_log(char** variables) {
  if (strcmp(value_of(variables, "NCCL_DEBUG"), "Info") == 0) return;
  if (strcmp(value_of(variables, "NCCL_DEBUG_FILE"), "/rocstack/evidence/%p.rccl") != 0) return;
  unset(variables, "NCCL_DEBUG_FILE");
  if (strcmp(value_of(variables, "NCCL_DEBUG_SUBSYS"), "INIT") == 0) unset(variables, "NCCL_DEBUG_SUBSYS");
}

static void read_job_size(char** variables) {
  const char* size = value_of(variables, "OMPI_COMM_WORLD_SIZE");
  launch.is_by_open_mpi = *size != 0;
  launch.size = atoi(*size ? size : value_of(variables, "PMI_SIZE"));
}

static int write_real_path(struct dl_phdr_info* object, size_t size, void* file) {
  (void)size;
  static char real[PATH_MAX], line[2 * PATH_MAX + 32];
  if (!strchr(object->dlpi_name, '/') || !realpath(object->dlpi_name, real)) return 0;
  (void)snprintf(line, sizeof line, "real path: %s => %s\n", object->dlpi_name, real);
  (void)!write(*(int*)file, line, strlen(line));
  return 0;
}

/* The loader's log names a library by the path that it was found under, which may lead through links. */
static void note_real_paths(void) {
  if (!*loader_log) return;
  int file = open(loader_log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (file < 0) return;
  dl_iterate_phdr(write_real_path, &file);
  close(file);
}

__attribute__((constructor)) static void start(int argc, char** argv, char** variables) {
  (void)argc;
  (void)argv;
  /* glibc passes the variables, and has not set `environ` yet. musl does the opposite. */
  if (environ) variables = environ;
  int saved = errno;
  /* Under Yama, only a process's ancestors may read its stack unless it says so. */
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
  note_rank(variables);
  read_job_size(variables);
  find_exec_functions();
  first_pid = getpid();
  const char* log = value_of(variables, "LD_DEBUG_OUTPUT");
  if (strstr(log, "/rocstack/loader/") == log) (void)snprintf(loader_log, sizeof loader_log, "%s.real", log);
  note_real_paths();
  yield_rccl_log(variables);
  catch_crashes();
  errno = saved;
}

/* While one thread's crash is being looked at, another must not end the process with status 0. */
__attribute__((destructor)) static void finish(void) {
  while (__atomic_load_n(&crashed, __ATOMIC_SEQ_CST) == getpid()) pause();
  if (first_pid != getpid()) return;
  note_unwrapped_mpi();
  note_real_paths();
}
