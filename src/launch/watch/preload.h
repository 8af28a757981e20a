/* What the parts of the preloaded library share. None of it is exported. */
#pragma once
#pragma GCC visibility push(hidden)

#define PRELOAD_PATH "/rocstack/tools/preload.so"

/* What the launcher's variables said when this process started. */
extern struct Launch {
  /* Empty in a process that is no rank's. */
  char rank[12];
  /* 0 if no MPI's launcher has started it. */
  int size;
  int is_by_open_mpi;
} launch;

/* At exit, notes the MPI calls that went past the wrappers, as those through dlsym do. */
void note_unwrapped_mpi(void);

#pragma GCC visibility pop
