/* The part of the preloaded library that notes which MPI job a process has joined, and how it has left it. It wraps
 * only the calls that begin and end a job, and needs no MPI's header.
 *
 * Each note is a line in /rocstack/evidence/PID.mpi:
 *   joined RANK SIZE PROMISED   after MPI_Init. PROMISED is the size that the launcher gave, or 0.
 *   unmeasured RANK IS_FOREIGN  the process used MPI through dlsym, or an MPI whose constants are not known here.
 *   escaped                     a rank has started a program without this library.
 *   finalized
 *   aborted RANK */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "preload.h"

/* Before glibc 2.34, dlsym is null in a program that does not link libdl. */
#pragma weak dlsym

/* A communicator is an int or a pointer, and is passed in the same register either way. */
typedef uintptr_t Communicator;
enum { MPICH_WORLD = 0x44000000, STANDARD_ABI_WORLD = 0x101, NO_SUCH_FUNCTION = 1 };

static int has_noted_job;

/* A function of the real MPI, and not of a profiler or of a serial stub such as MUMPS's. */
static void* of_mpi(const char* name) { return loaded(name, "PMPI_Initialized"); }

/* What the caller would have got without this library. A stub that Python has opened must not stand in for an MPI. */
static void* wrapped(const char* name) {
  void* function = dlsym ? dlsym(RTLD_NEXT, name) : NULL;
  if (!function) function = of_mpi(name);
  return function ? function : next_definition(name);
}

void note(const char* line) {
  char path[64];
  int saved = errno;
  (void)snprintf(path, sizeof path, "/rocstack/evidence/%d.mpi", getpid());
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  if (file >= 0) {
    (void)!write(file, line, strlen(line));
    close(file);
  }
  errno = saved;
}

static int is_set(const char* query) {
  int flag = 0;
  int (*ask)(int*) = of_mpi(query);
  return ask && ask(&flag) == 0 && flag;
}

static int is_open_mpi(void) { return of_mpi("ompi_mpi_comm_world") != NULL; }

/* MPI_COMM_WORLD, or 0 for an MPI that is not known here. */
static Communicator world(void) {
  int major = 0, minor = 0;
  int (*abi_version)(int*, int*) = of_mpi("PMPI_Abi_get_version");
  if (abi_version && abi_version(&major, &minor) == 0 && major > 0) return STANDARD_ABI_WORLD;
  /* A program may have its own copy of the object, which is then the one that counts. */
  if (is_open_mpi()) return (Communicator)loaded("ompi_mpi_comm_world", NULL);

  /* MPICH's limit is 8 KiB. */
  static char version[1 << 16];
  int length = 0;
  int (*library_version)(char*, int*) = of_mpi("PMPI_Get_library_version");
  if (!library_version || library_version(version, &length) != 0) return 0;
  return strstr(version, "MPICH") || strstr(version, "Intel(R) MPI") ? MPICH_WORLD : 0;
}

static void note_unmeasured(void) {
  char line[64];
  int is_foreign = launch.size > 0 && launch.is_by_open_mpi != is_open_mpi();
  (void)snprintf(line, sizeof line, "unmeasured %d %d\n", atoi(launch.rank), is_foreign);
  note(line);
}

/* Passes on the status of an MPI_Init. MPI_Init may call PMPI_Init, so this can run twice. */
static int note_job(int status) {
  if (status != 0 || has_noted_job || !is_set("PMPI_Initialized")) return status;
  has_noted_job = 1;
  int (*rank_in)(Communicator, int*) = of_mpi("PMPI_Comm_rank");
  int (*size_of)(Communicator, int*) = of_mpi("PMPI_Comm_size");
  Communicator all = world();
  int rank = 0, size = 0;
  if (all && rank_in && size_of && rank_in(all, &rank) == 0 && size_of(all, &size) == 0) {
    char line[64];
    (void)snprintf(line, sizeof line, "joined %d %d %d\n", rank, size, launch.size);
    note(line);
  } else {
    note_unmeasured();
  }
  return status;
}

static int init(const char* name, int* argc, char*** argv) {
  int (*function)(int*, char***) = wrapped(name);
  return function ? note_job(function(argc, argv)) : NO_SUCH_FUNCTION;
}

static int init_thread(const char* name, int* argc, char*** argv, int required, int* provided) {
  int (*function)(int*, char***, int, int*) = wrapped(name);
  return function ? note_job(function(argc, argv, required, provided)) : NO_SUCH_FUNCTION;
}

static int finalize(const char* name) {
  int (*function)(void) = wrapped(name);
  /* Noted first: a launcher may end the process before the call returns. */
  note("finalized\n");
  return function ? function() : NO_SUCH_FUNCTION;
}

/* With the code 0, a launcher exits with 0, and can lose the rank's message. */
static int abort_job(const char* name, Communicator communicator, int code) {
  char line[64];
  (void)snprintf(line, sizeof line, "aborted %s\n", launch.rank);
  note(line);
  int (*function)(Communicator, int) = wrapped(name);
  if (function) return function(communicator, code);
  _exit(code % 256 ? code : 1);
}

/* Fortran bindings and profilers call the PMPI names. */
int MPI_Init(int* argc, char*** argv) { return init(__func__, argc, argv); }
int PMPI_Init(int* argc, char*** argv) { return init(__func__, argc, argv); }
int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return init_thread(__func__, argc, argv, required, provided);
}
int PMPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return init_thread(__func__, argc, argv, required, provided);
}
int MPI_Finalize(void) { return finalize(__func__); }
int PMPI_Finalize(void) { return finalize(__func__); }
int MPI_Abort(Communicator communicator, int code) { return abort_job(__func__, communicator, code); }
int PMPI_Abort(Communicator communicator, int code) { return abort_job(__func__, communicator, code); }

void note_unwrapped_mpi(void) {
  if (!is_set("PMPI_Initialized")) return;
  if (!has_noted_job) note_unmeasured();
  if (is_set("PMPI_Finalized")) note("finalized\n");
}
