#include "runtime/stop.h"

#include <fcntl.h>
#include <sysexits.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace {

// src/bench/emulation.rs reads these lines. A wrapper script can hide the message and the status, but not the file.
void say(const std::string& line) {
  std::fprintf(stderr, "%s\n", line.c_str());
  if (const char* folder = std::getenv("ROCSTACK_EMULATOR_DIR")) {
    const std::string path = std::string(folder) + "/stops";
    dprintf(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), "%s\n", line.c_str());
  }
}

}  // namespace

void lacks(const std::string& what) {
  say("rocstack emulator: it lacks " + what);
  _exit(EX_UNAVAILABLE);
}

void gpu_fault(const std::string& what) {
  say(what + " (on an emulated GPU)");
  std::abort();
}

// exports.sh makes every call of the real runtime that is not written here call this.
extern "C" [[noreturn]] void rocstack_lacks_call(const char* name) { lacks(std::string("the call ") + name); }
