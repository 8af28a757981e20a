/* Tells ccache what a compile has read and looked for, by adding to the compile's depfile:
 *
 *   .rocstack-inputs: FILE...
 *   ABSENT:
 *
 * ccache hashes each FILE, and takes each ABSENT for a target, which it ignores. It stores the depfile with the object,
 * so the absent files can be looked for again after a hit. Their paths are in hex, for clang's have a colon if the gfx
 * target has. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ccache.h"

#define RULE "\n.rocstack-inputs:"

static bool is_later(const struct timespec* time, const struct timespec* other) {
  return time->tv_sec != other->tv_sec ? time->tv_sec > other->tv_sec : time->tv_nsec > other->tv_nsec;
}

static bool is_same(char* path, char* other) { return other && strcmp(path, relative(other)) == 0; }

/* Leaves in the log's entries only the files that were read, and those that were absent. */
static bool sift(const Command* command, char** entries, const struct stat* began) {
  char** kept = entries;
  const char* last = "";
  for (; *entries; entries++) {
    if (strcmp(*entries, last) == 0) continue;
    last = *entries;
    char* path = relative(*entries + 1);
    if (*last == UNKNOWN) return false;
    if (is_same(path, command->output) || is_same(path, command->depfile) || is_link_input(command, last + 1)) continue;
    struct stat status;
    if (*last != ABSENT) {
      /* A folder, or a temporary file that has gone. */
      if (!status_of(path, &status) || !S_ISREG(status.st_mode)) continue;
      /* A hit would not bring this output back, or another job has changed this input during the compile. */
      if (*last == WRITTEN || is_later(&status.st_ctim, &began->st_ctim)) return false;
      /* These need quoting in a depfile, which ccache's versions read in different ways. */
      if (strpbrk(path, " \t\r\n\\:#$")) return false;
    }
    *kept++ = *entries;
  }
  *kept = NULL;
  return true;
}

static void write_absent(FILE* depfile, const char* path) {
  (void)fputc('\n', depfile);
  for (; *path; path++) (void)fprintf(depfile, "%02x", (unsigned char)*path);
  (void)fputc(':', depfile);
}

/* Decodes in place. */
static char* from_hex(char* text) {
  char* end = text;
  for (const char* pair = text; pair[0] && pair[1]; pair += 2)
    *end++ = (char)strtol((char[]){pair[0], pair[1], 0}, NULL, 16);
  *end = 0;
  return text;
}

bool add_inputs(const Command* command, const char* log, const struct stat* began, const char* depfile) {
  char** entries = read_words(log);
  if (!entries) return false;
  sort(entries);
  /* A probe's own rule names its random folder, and nothing reads it. */
  const bool has_own_rule = command->depfile && !command->is_probe;
  FILE* file = sift(command, entries, began) ? fopen(depfile, has_own_rule ? "ae" : "we") : NULL;
  if (!file) return false;
  /* On a hit, ccache replaces whatever comes before the first colon. */
  (void)fputs(has_own_rule ? RULE : "object: " RULE, file);
  for (char** entry = entries; *entry; entry++)
    if (**entry == FOUND) (void)fprintf(file, " %s", relative(*entry + 1));
  for (char** entry = entries; *entry; entry++)
    if (**entry == ABSENT) write_absent(file, relative(*entry + 1));
  (void)fputc('\n', file);
  const bool is_whole = !ferror(file);
  return fclose(file) == 0 && is_whole;
}

bool remove_inputs(const char* depfile) {
  size_t size = 0;
  char* text = read_file(depfile, &size);
  char* rule = text ? strstr(text, RULE) : NULL;
  if (!rule || truncate(depfile, rule - text) != 0) return false;
  char* line = strchr(rule + 1, '\n');
  for (char* colon = NULL; line && (colon = strchr(line, ':')); line = colon + 1) {
    *colon = 0;
    if (access(from_hex(line + 1), F_OK) == 0) return false;
  }
  return true;
}
