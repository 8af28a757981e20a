/* Words, paths and whole files. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ccache.h"

bool starts_with(const char* text, const char* start) { return strncmp(text, start, strlen(start)) == 0; }

char* joined(const char* first, const char* second) {
  char* whole = NULL;
  if (asprintf(&whole, "%s%s", first, second) < 0) abort();
  return whole;
}

size_t count_of(char* const* words) {
  size_t count = 0;
  while (words[count]) count++;
  return count;
}

static int compare(const void* one, const void* other) { return strcmp(*(char* const*)one, *(char* const*)other); }

void sort(char** words) { qsort((void*)words, count_of(words), sizeof *words, compare); }

char* relative(char* path) {
  static char* folder;
  if (!folder) folder = get_current_dir_name();
  if (!folder || !starts_with(path, folder)) return path;
  char* rest = path + strlen(folder);
  return rest[0] == '/' && rest[1] && rest[1] != '/' ? rest + 1 : path;
}

/* Before version 2.33, glibc has no function called stat. */
bool status_of(const char* path, struct stat* status) {
  return syscall(SYS_newfstatat, AT_FDCWD, path, status, 0) == 0;
}

bool is_symlink(const char* path) { return readlink(path, &(char){0}, 1) > 0; }

char* read_file(const char* path, size_t* size) {
  struct stat status;
  FILE* file = status_of(path, &status) ? fopen(path, "re") : NULL;
  if (!file) return NULL;
  char* bytes = calloc(status.st_size + 1, 1);
  *size = bytes ? fread(bytes, 1, status.st_size, file) : 0;
  (void)fclose(file);
  return bytes;
}

char** read_words(const char* path) {
  size_t size = 0, count = 0;
  char* bytes = read_file(path, &size);
  if (!bytes) return NULL;
  for (size_t at = 0; at < size; at += strlen(bytes + at) + 1) count++;
  char** words = (char**)calloc(count + 1, sizeof *words);
  if (!words) abort();
  for (size_t at = 0, index = 0; index < count; at += strlen(bytes + at) + 1) words[index++] = bytes + at;
  if (count == 0) free(bytes);
  return words;
}
