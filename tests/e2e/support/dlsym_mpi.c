/* Starts and ends the MPI library of its argument through dlsym, as Julia and ctypes do. */
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char** argv) {
  void* mpi = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
  if (!mpi) return 2;
  int (*init)(int*, char***) = dlsym(mpi, "MPI_Init");
  int (*finalize)(void) = dlsym(mpi, "MPI_Finalize");
  return init(NULL, NULL) || finalize();
}
