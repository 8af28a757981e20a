/* Opens the HIP runtime by the name or path in its argument, and prints how many devices it has. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  void* runtime = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!runtime) return 2;
  int (*count_devices)(int*) = dlsym(runtime, "hipGetDeviceCount");
  int devices = 0;
  count_devices(&devices);
  printf("%d devices\n", devices);
  return 0;
}
