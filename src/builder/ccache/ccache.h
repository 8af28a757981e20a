/* What the two preloaded libraries share. mod.rs describes how they work together. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#pragma GCC visibility push(hidden)

#define HOME "/.ccache"
/* Set for a real compiler and its children: the file that record.c writes to. */
#define LOG_VARIABLE "ROCSTACK_CCACHE_LOG"

/* The log's entries are paths, each after one of these letters and before a zero. */
enum { FOUND = '+', ABSENT = '-', WRITTEN = 'w', UNKNOWN = '?' };

/* command.c */
typedef struct {
  char* program;
  char** argv;
  /* A link of a GPU's code, and not a compile. */
  bool is_link;
  /* A compile by which CMake tests the compiler, in a folder with a random name. */
  bool is_probe;
  char* output;
  /* NULL unless the arguments ask for one. */
  char* depfile;
} Command;
bool is_compiler(const char* program);
bool is_linker(const char* program);
bool has_argument(char* const* argv, const char* wanted);
/* False if the command is not to be cached. */
bool parse(char* program, char** argv, Command* command);
bool is_link_input(const Command* command, const char* path);
/* Writes all that the output depends on, apart from files. */
bool write_signature(const Command* command, const char* path);

/* inputs.c */
/* Adds the log's files to a depfile. False if the result must not be cached. */
bool add_inputs(const Command* command, const char* log, const struct stat* began, const char* depfile);
/* Takes that addition out again. Returns whether each path is in the state that it was in then. */
bool remove_inputs(const char* depfile);

/* files.c. Nothing is freed: a process that calls these ends with the compile. */
bool starts_with(const char* text, const char* start);
char* joined(const char* first, const char* second);
size_t count_of(char* const* words);
void sort(char** words);
/* A path without the working folder at its start. */
char* relative(char* path);
bool status_of(const char* path, struct stat* status);
bool is_symlink(const char* path);
/* A file's bytes with a zero after them, or NULL. */
char* read_file(const char* path, size_t* size);
/* The words of a file that has a zero after each, or NULL. */
char** read_words(const char* path);

#pragma GCC visibility pop
