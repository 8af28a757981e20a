// The device code that a program and its libraries register as they start.
#pragma once

#include <span>
#include <string>

#include "runtime/kernel.h"

namespace program {

// A `bundle` is a clang offload bundle, or the wrapper that stands for one whose code is in .kpack archives.
void add_bundle(const u8* bundle);
void remove_bundle(const u8* bundle);

// `handle` is the host's address by which the program names the kernel or variable.
void add_kernel(const u8* bundle, const void* handle, const char* name);
void add_variable(const u8* bundle, const void* handle, const char* name);

// The gfx target of this process's GPUs. It is settled at the first call, as the first in ROCSTACK_EMULATED_GFX for
// which every bundle has code.
const std::string& target();

// Null or empty if there is none, or no code for the target.
const Kernel* kernel(const void* handle, int device);
std::span<u8> variable(const void* handle, int device);

}  // namespace program
