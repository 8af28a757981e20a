/* Tells ccache what a compile has read and looked for, by adding to the compile's depfile:
 *
 *   .rocstack-inputs: FILE...
 *   FACT:
 *
 * ccache hashes each FILE. A FACT is a path's state and the path, in hex, which ccache takes for a target and ignores.
 * It stores the depfile with the object, so each fact can be checked again after a hit. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ccache.h"

#define RULE "\n.rocstack-inputs:"
#define NOTHING "nothing"

static bool is_later(const struct timespec* time, const struct timespec* other) {
  return time->tv_sec != other->tv_sec ? time->tv_sec > other->tv_sec : time->tv_nsec > other->tv_nsec;
}

static bool is_same(char* path, char* other) { return other && strcmp(path, relative(other)) == 0; }

/* What a compiler can tell of a path, apart from its bytes. __TIMESTAMP__ and `#pragma once` depend on a file's time.
 * One that the build has just written has no time that could be the same twice. */
static const char* state_of(const char* path) {
  struct stat status, home;
  if (!status_of(path, &status)) return NOTHING;
  const bool has_time =
      S_ISREG(status.st_mode) && !(status_of(HOME "/ccache.conf", &home) && status.st_mtime >= home.st_ctime);
  char* state = NULL;
  if (asprintf(&state, "%o,%d,%ld", status.st_mode & S_IFMT, is_symlink(path), has_time ? status.st_mtime : 0) < 0)
    abort();
  return state;
}

typedef enum { KEEP, LEAVE_OUT, DO_NOT_CACHE } Verdict;

static Verdict judge(const Command* command, char* entry, const struct stat* began) {
  char* path = relative(entry + 1);
  struct stat status;
  if (*entry == UNKNOWN) return DO_NOT_CACHE;
  if (is_same(path, command->output) || is_same(path, command->depfile)) return LEAVE_OUT;
  if (is_link_input(command, entry + 1)) return LEAVE_OUT;
  if (*entry == ABSENT) return KEEP;
  /* A temporary file that has gone, or a device such as /dev/null. */
  if (!status_of(path, &status) || S_ISCHR(status.st_mode)) return LEAVE_OUT;
  /* A probe's folders and a link's have random names. */
  if (S_ISDIR(status.st_mode)) return command->is_probe || command->is_link ? LEAVE_OUT : KEEP;
  /* A pipe cannot be read twice, and a hit would not bring this output back. */
  if (!S_ISREG(status.st_mode) || *entry == WRITTEN) return DO_NOT_CACHE;
  /* Another job has changed this input during the compile. */
  if (is_later(&status.st_ctim, &began->st_ctim)) return DO_NOT_CACHE;
  /* These need quoting in a depfile, which ccache's versions read in different ways. */
  return strpbrk(path, " \t\r\n\\:#$") ? DO_NOT_CACHE : KEEP;
}

/* Leaves in the log's entries only the files that were read, the folders, and the paths that were absent. */
static bool sift(const Command* command, char** entries, const struct stat* began) {
  char** kept = entries;
  const char* last = "";
  for (; *entries; entries++) {
    if (strcmp(*entries, last) == 0) continue;
    last = *entries;
    const Verdict verdict = judge(command, *entries, began);
    if (verdict == DO_NOT_CACHE) return false;
    if (verdict == KEEP) *kept++ = *entries;
  }
  *kept = NULL;
  return true;
}

static void write_fact(FILE* depfile, const char* state, const char* path) {
  (void)fputc('\n', depfile);
  for (const char* fact = joined(state, joined(" ", path)); *fact; fact++)
    (void)fprintf(depfile, "%02x", (unsigned char)*fact);
  (void)fputc(':', depfile);
}

/* Overwrites `fact`. */
static bool is_true(char* fact) {
  char* end = fact;
  for (const char* pair = fact; pair[0] && pair[1]; pair += 2)
    *end++ = (char)strtol((char[]){pair[0], pair[1], 0}, NULL, 16);
  *end = 0;
  const char* state = strsep(&fact, " ");
  return fact && strcmp(state, state_of(fact)) == 0;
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
  struct stat status;
  for (char** entry = entries; *entry; entry++)
    if (**entry == FOUND && !(status_of(*entry + 1, &status) && S_ISDIR(status.st_mode)))
      (void)fprintf(file, " %s", relative(*entry + 1));
  for (char** entry = entries; *entry; entry++)
    write_fact(file, **entry == ABSENT ? NOTHING : state_of(*entry + 1), relative(*entry + 1));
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
    if (!is_true(line + 1)) return false;
  }
  return true;
}
