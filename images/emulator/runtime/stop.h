// The two ways in which the emulator ends a program.
#pragma once

#include <string>

// The emulator cannot go on, which says nothing about the program. rocstack's verdict is `invalid`.
[[noreturn]] void lacks(const std::string& what);

// A kernel did what would end the program on a GPU too. The process aborts, as it does there.
[[noreturn]] void gpu_fault(const std::string& what);
