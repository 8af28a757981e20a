// What a code object's metadata says of its kernels.
#pragma once

#include <span>
#include <vector>

#include "runtime/kernel.h"

// The kernels have no descriptor or target yet.
std::vector<Kernel> read_kernels(std::span<const u8> code_object);
