#include "runtime/stop.h"

#include <fcntl.h>
#include <sysexits.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

void lacks(const std::string& what) {
  // src/bench/emulation.rs reads this line.
  const std::string line = "rocstack emulator: it lacks " + what + "\n";
  std::fputs(line.c_str(), stderr);
  // A wrapper script can hide the message and the status, but not this file.
  if (const char* folder = std::getenv("ROCSTACK_EMULATOR_DIR")) {
    const std::string path = std::string(folder) + "/lacks";
    dprintf(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), "%s", line.c_str());
  }
  _exit(EX_UNAVAILABLE);
}

void gpu_fault(const std::string& what) {
  std::fprintf(stderr, "%s (on an emulated GPU)\n", what.c_str());
  std::abort();
}

// exports.sh makes every call of the real runtime that is not written here call this.
extern "C" [[noreturn]] void rocstack_lacks_call(const char* name) { lacks(std::string("the call ") + name); }
