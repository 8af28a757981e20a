/* The part of the preloaded library that notes when a rank starts a program without it, as `env -i` does. What that
 * program does with MPI is then not known. */
#define _GNU_SOURCE
#include <spawn.h>
#include <string.h>
#include <unistd.h>

#include "preload.h"

typedef int Exec(const char* path, char* const* argv, char* const* variables);
typedef int Spawn(pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                  const posix_spawnattr_t* attributes, char* const* argv, char* const* variables);

static Exec* real_execve;
static Exec* real_execvpe;
static Spawn* real_spawn;
static Spawn* real_spawnp;

void find_exec_functions(void) {
  real_execve = next_definition("execve");
  real_execvpe = next_definition("execvpe");
  real_spawn = next_definition("posix_spawn");
  real_spawnp = next_definition("posix_spawnp");
}

static void before_exec(char* const* variables) {
  if (!real_execve) find_exec_functions();
  if (!*launch.rank) return;
  for (; variables && *variables; variables++)
    if (strncmp(*variables, "LD_PRELOAD=", strlen("LD_PRELOAD=")) == 0 && strstr(*variables, PRELOAD_PATH)) return;
  note("escaped\n");
}

int execve(const char* path, char* const argv[], char* const variables[]) {
  before_exec(variables);
  return real_execve(path, argv, variables);
}

int execvpe(const char* file, char* const argv[], char* const variables[]) {
  before_exec(variables);
  return real_execvpe(file, argv, variables);
}

int execv(const char* path, char* const argv[]) {
  before_exec(environ);
  return real_execve(path, argv, environ);
}

int execvp(const char* file, char* const argv[]) {
  before_exec(environ);
  return real_execvpe(file, argv, environ);
}

int posix_spawn(pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, char* const argv[], char* const variables[]) {
  before_exec(variables);
  return real_spawn(pid, path, actions, attributes, argv, variables);
}

int posix_spawnp(pid_t* pid, const char* file, const posix_spawn_file_actions_t* actions,
                 const posix_spawnattr_t* attributes, char* const argv[], char* const variables[]) {
  before_exec(variables);
  return real_spawnp(pid, file, actions, attributes, argv, variables);
}
