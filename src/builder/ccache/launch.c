/* Preloaded into every process of a layer's script. It acts only in a compiler, before its `main`, in two roles:
 *
 *   the script's compiler   becomes the caller of ccache, and checks a hit
 *   ccache's compiler       runs the script's own command under record.c, since ccache has reordered the arguments */
#define _GNU_SOURCE
#include <errno.h>
#include <gnu/libc-version.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ccache.h"

#pragma weak gnu_get_libc_version

/* Set for ccache and its compiler: the start of the names of one compile's files. */
#define JOB_VARIABLE "ROCSTACK_CCACHE_JOB"
/* Set by enter.sh. */
#define PROGRAM_VARIABLE "ROCSTACK_CCACHE"

/* STALE is a hit on an object whose compile saw something else at some path, such as no file. */
enum { NOT_RUN = -1, STALE = -2 };

static int wait_for(pid_t child) {
  int status = 0;
  while (child > 0 && waitpid(child, &status, 0) < 0)
    if (errno != EINTR) return NOT_RUN;
  if (child < 0) return NOT_RUN;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static bool write_bytes(const char* path, const char* mode, const char* bytes, size_t size) {
  FILE* file = fopen(path, mode);
  if (!file) return false;
  const bool is_whole = fwrite(bytes, 1, size, file) == size;
  return fclose(file) == 0 && is_whole;
}

static bool write_command(const Command* command, const char* path) {
  FILE* file = fopen(path, "we");
  if (!file) return false;
  (void)fprintf(file, "%s%c", command->program, 0);
  for (char** argument = command->argv; *argument; argument++) (void)fprintf(file, "%s%c", *argument, 0);
  return fclose(file) == 0;
}

static char* depfile_for(const Command* command, const char* job) {
  return command->depfile ? command->depfile : joined(job, ".d");
}

/* The role of ccache's compiler. The true status goes in a file, and ccache keeps the result only if this returns 0. */
static int compile(const char* job, char** from_ccache) {
  char** words = read_words(joined(job, ".command"));
  char* log = joined(job, ".log");
  Command command;
  struct stat began;
  if (!words || !parse(words[0], words + 1, &command) || has_argument(from_ccache, "-E")) return 1;
  if (!write_bytes(log, "we", "", 0) || !status_of(log, &began)) return 1;
  const pid_t child = fork();
  if (child == 0) {
    setenv(LOG_VARIABLE, log, 1);
    setenv("CCACHE_DISABLE", "1", 1);
    setenv("LD_PRELOAD", joined(HOME "/record.so:libdl.so.2:", getenv("LD_PRELOAD")), 1);
    execv(command.program, command.argv);
    _exit(127);
  }
  const int status = wait_for(child);
  const char byte = (char)status;
  if (status == NOT_RUN || !write_bytes(joined(job, ".status"), "we", &byte, 1) || status != 0) return 1;
  return !add_inputs(&command, log, &began, depfile_for(&command, job));
}

/* Replaces any of ccache's variables that the base or the script has set. ccache.conf has the other settings. */
static void set_variables(const Command* command, const char* job, bool is_stale) {
  char** kept = environ;
  for (char** variable = environ; *variable; variable++)
    if (!starts_with(*variable, "CCACHE_")) *kept++ = *variable;
  *kept = NULL;
  char* hashed = joined(job, ".signature");
  /* The list is split at colons, and an input's name has one if the gfx target has. So each gets a link. */
  for (char** argument = command->argv; *argument; argument++) {
    if (!is_link_input(command, *argument)) continue;
    char *alias = NULL, input[PATH_MAX];
    if (!realpath(*argument, input) || asprintf(&alias, "%s.%td", job, argument - command->argv) < 0) _exit(1);
    if (symlink(input, alias) != 0 && errno != EEXIST) _exit(1);
    hashed = joined(hashed, joined(":", alias));
  }
  setenv("CCACHE_EXTRAFILES", hashed, 1);
  setenv("CCACHE_CONFIGPATH", HOME "/ccache.conf", 1);
  setenv(JOB_VARIABLE, job, 1);
  if (is_stale) setenv("CCACHE_RECACHE", "1", 1);
}

static _Noreturn void become_ccache(const Command* command, const char* job, bool is_stale) {
  char** argv = (char**)calloc(count_of(command->argv) + 10, sizeof *argv);
  char** end = argv;
  const char* ccache = getenv(PROGRAM_VARIABLE);
  if (!argv || !ccache || !write_signature(command, joined(job, ".signature"))) _exit(1);
  *end++ = joined(ccache, "");
  *end++ = command->program;
  if (!command->depfile) {
    *end++ = "-MD";
    *end++ = "-MF";
    *end++ = depfile_for(command, job);
  }
  /* ccache caches no link, so it is shown the compile of an empty file. */
  char* as_compile[] = {"-c", joined(HOME, "/link.c"), "-o", command->output, NULL};
  for (char** argument = command->is_link ? as_compile : command->argv + 1; *argument; argument++)
    *end++ = command->is_probe ? relative(*argument) : *argument;
  set_variables(command, job, is_stale);
  execv(argv[0], argv);
  _exit(127);
}

/* Returns the command's status, NOT_RUN if ccache has neither run it nor had its result, or STALE. */
static int ask_ccache(const Command* command, const char* job, bool is_stale) {
  const pid_t child = fork();
  if (child == 0) become_ccache(command, job, is_stale);
  const int answer = wait_for(child);
  const bool is_current = remove_inputs(depfile_for(command, job));
  size_t size = 0;
  const char* status = read_file(joined(job, ".status"), &size);
  if (status && size == 1) {
    if (*status == 0) write_bytes(HOME "/counts", "ae", "m", 1);
    return (unsigned char)*status;
  }
  if (answer != 0 || is_stale) return NOT_RUN;
  if (!is_current) return STALE;
  const mode_t mask = umask(0);
  if (command->is_link) chmod(command->output, 0777 & ~mask);
  write_bytes(HOME "/counts", "ae", "h", 1);
  return 0;
}

/* The role of the script's compiler. */
static int through_ccache(const Command* command) {
  char job[] = HOME "/work/XXXXXX";
  if (!mkdtemp(job)) return NOT_RUN;
  const char* start = joined(job, "/job");
  int status = write_command(command, joined(start, ".command")) ? ask_ccache(command, start, false) : NOT_RUN;
  if (status == STALE) {
    unlink(command->output);
    status = ask_ccache(command, start, true);
  }
  static const char* const files[] = {".command", ".signature", ".log", ".status", ".d", NULL};
  for (const char* const* file = files; *file; file++) unlink(joined(start, *file));
  rmdir(job);
  return status;
}

__attribute__((constructor)) static void start(int argc, char** argv) {
  /* Only glibc passes the arguments. */
  if (!gnu_get_libc_version || argc < 2 || !(is_compiler(argv[0]) || is_linker(argv[0]))) return;
  char* program = (char*)getauxval(AT_EXECFN);
  const char *job = getenv(JOB_VARIABLE), *log = getenv(LOG_VARIABLE);
  if (!getenv(PROGRAM_VARIABLE)) return;
  if (job && !log) _exit(compile(job, argv));
  /* This is the command that `compile` runs. Its children have the log alone. */
  if (job) unsetenv(JOB_VARIABLE);
  Command command;
  if (job || !program || !parse(program, argv, &command) || (log && command.is_link)) return;
  /* That command was a wrapper, which may read any variable. So this compile is cached, and that one is not. */
  if (log) {
    if (!write_bytes(log, "ae", (char[]){UNKNOWN, 0}, 2)) unlink(log);
    unsetenv(LOG_VARIABLE);
  }
  if (!strchr(program, '/') || strcmp(basename(program), basename(argv[0])) != 0) return;
  const int status = through_ccache(&command);
  if (status != NOT_RUN) _exit(status);
}

/* AddressSanitizer would refuse to come after a preloaded library. */
const char* __asan_default_options(void) { return "verify_asan_link_order=0"; }
