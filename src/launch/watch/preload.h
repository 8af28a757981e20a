/* What the parts of the preloaded library share. None of it is exported. */
#pragma once
#pragma GCC visibility push(hidden)

#define PRELOAD_PATH "/rocstack/tools/preload.so"

/* What the launcher's variables said when this process started. */
extern struct Launch {
  /* Empty in a process that belongs to no rank. */
  char rank[12];
  /* The job's size, or 0 if no MPI launcher started this process. */
  int size;
  int is_by_open_mpi;
} launch;

/* The first definition in another object than this library. With a `companion`, the object must define that too. */
void* loaded(const char* name, const char* companion);
/* The first definition in an object that was loaded after this library. */
void* next_definition(const char* name);

/* Adds a line to this process's notes, which mpi.c describes. */
void note(const char* line);

/* Finds the functions that exec.c wraps. Call it early: it takes a lock, which a forked child may never get. */
void find_exec_functions(void);

/* At exit, notes the MPI calls that went past the wrappers, as those through dlsym do. */
void note_unwrapped_mpi(void);

#pragma GCC visibility pop
