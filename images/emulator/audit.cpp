// The library that LD_AUDIT names. Whenever the dynamic loader is about to open the HIP runtime or ROCm SMI,
// it gets the emulator instead, whether a program links to them or opens them by any path. A library that
// the image lacks is still not found, as it would not be on a GPU.
#include <link.h>
#include <unistd.h>

#include <cstring>

namespace {

bool is_named(const char* file, const char* library) { return std::strncmp(file, library, std::strlen(library)) == 0; }

}  // namespace

unsigned la_version(unsigned /*version*/) { return LAV_CURRENT; }

char* la_objsearch(const char* path, uintptr_t* /*cookie*/, unsigned /*flag*/) {
  const char* slash = std::strrchr(path, '/');
  const bool is_emulated = slash && (is_named(slash, "/libamdhip64.so") || is_named(slash, "/librocm_smi64.so"));
  return const_cast<char*>(is_emulated && access(path, R_OK) == 0 ? EMULATOR : path);
}
