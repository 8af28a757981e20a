/* Which commands are cached, and what tells one from another. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ccache.h"

/* Whether a program has one of these names, with or without a target and a version, as x86_64-linux-gnu-gcc-14 has. */
static bool is_named(const char* program, const char* const* names) {
  const char* name = basename(program);
  const char* end = strrchr(name, '-');
  if (!end || end[1 + strspn(end + 1, "0123456789.")]) end = name + strlen(name);
  const char* dash = memrchr(name, '-', end - name);
  if (dash) name = dash + 1;
  for (; *names; names++)
    if (name + strlen(*names) == end && starts_with(name, *names)) return true;
  return false;
}

/* Wrappers such as hipcc, amdclang and mpicc are left out. Each starts one of these, with all of its own flags. */
bool is_compiler(const char* program) {
  static const char* const names[] = {"cc", "c++", "gcc", "g++", "clang", "clang++", NULL};
  return is_named(program, names);
}

bool is_linker(const char* program) {
  static const char* const names[] = {"lld", "ld.lld", NULL};
  return is_named(program, names);
}

bool has_argument(char* const* argv, const char* wanted) {
  for (; *argv; argv++)
    if (strcmp(*argv, wanted) == 0) return true;
  return false;
}

static char* last_value(char** argv, const char* flag) {
  char* value = NULL;
  for (; *argv; argv++)
    if (strcmp(*argv, flag) == 0) value = argv[1];
  return value;
}

static char* with_extension(const char* path, const char* extension) {
  char* stem = joined(path, "");
  char* dot = strrchr(basename(stem), '.');
  if (dot) *dot = 0;
  return joined(stem, extension);
}

/* With no -o, the object is named after the source. */
static char* default_output(char** argv) {
  static char* const extensions[] = {".c", ".cc", ".cpp", ".cxx", ".C", ".hip", ".cu", ".S", NULL};
  char* output = NULL;
  for (; *argv; argv++) {
    const char* dot = strrchr(*argv, '.');
    if (**argv != '-' && dot && has_argument(extensions, dot)) output = with_extension(basename(*argv), ".o");
  }
  return output;
}

static char* depfile_of(const Command* command) {
  if (!has_argument(command->argv, "-MD") && !has_argument(command->argv, "-MMD")) return NULL;
  char* named = last_value(command->argv, "-MF");
  return named ? named : with_extension(command->output, ".d");
}

/* A hit replaces a file, where a compiler writes through a link. */
static bool is_plain_file(const char* path) {
  struct stat status;
  if (!path) return true;
  if (strcmp(path, "-") == 0 || starts_with(path, "/dev/") || is_symlink(path)) return false;
  return !status_of(path, &status) || status.st_nlink == 1;
}

bool parse(char* program, char** argv, Command* command) {
  *command = (Command){.program = program, .argv = argv, .is_link = is_linker(program)};
  command->output = last_value(argv, "-o");
  if (command->is_link) return command->output && has_argument(argv, "elf64_amdgpu") && has_argument(argv, "-shared");
  if (!has_argument(argv, "-c") || has_argument(argv, "-E")) return false;
  /* Such an object depends on this machine's processor or GPU. */
  for (; *argv; argv++)
    if (strstr(*argv, "=native")) return false;
  const char* folder = get_current_dir_name();
  if (!command->output) command->output = default_output(command->argv + 1);
  if (!folder || !command->output) return false;
  command->is_probe = strstr(folder, "/CMakeFiles/CMakeScratch/") || strstr(folder, "/CMakeFiles/CMakeTmp");
  command->depfile = depfile_of(command);
  return is_plain_file(command->output) && is_plain_file(command->depfile);
}

/* A link's inputs are temporary files with random names, so only their content counts. */
bool is_link_input(const Command* command, const char* path) {
  struct stat status;
  return command->is_link && has_argument(command->argv + 1, path) && strcmp(path, command->output) != 0 &&
         status_of(path, &status) && S_ISREG(status.st_mode);
}

/* An argument without the names that are made up anew in each build. */
static const char* steady_form(const Command* command, char* argument) {
  if (command->is_link && argument == command->output) return "OUTPUT";
  if (is_link_input(command, argument)) return "INPUT";
  if (!command->is_probe) return argument;
  char* copy = joined(relative(argument), "");
  char* target = strstr(copy, "cmTC_");
  if (target) memset(target, '_', strcspn(target, "./"));
  return copy;
}

/* The variables that compilers read. With all variables, a commit's ID in any of them would make each object new. */
static bool is_for_compilers(const char* variable) {
  static const char* const starts[] = {
      "PATH=", "LD_", "GCC_", "CCC_", "CLANG_", "LLD_", "HIP", "ROCM", "AMD", "CUDA", "SOURCE_DATE_EPOCH=",
      "TZ=",   NULL};
  for (const char* const* start = starts; *start; start++)
    if (starts_with(variable, *start)) return true;
  return false;
}

/* ccache leaves the output's name and the folder out of its key, but HIP makes symbols' names from both. */
bool write_signature(const Command* command, const char* path) {
  FILE* file = fopen(path, "we");
  if (!file) return false;
  const char* folder = command->is_probe || command->is_link ? "" : get_current_dir_name();
  (void)fprintf(file, "%s%c%s%c", command->program, 0, folder, 0);
  for (char** argument = command->argv; *argument; argument++)
    (void)fprintf(file, "%s%c", steady_form(command, *argument), 0);
  sort(environ);
  for (char** variable = environ; *variable; variable++)
    if (is_for_compilers(*variable)) (void)fprintf(file, "%c%s", 0, *variable);
  return fclose(file) == 0;
}
