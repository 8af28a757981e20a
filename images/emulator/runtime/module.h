// A code object, loaded: an ELF library whose code is a GPU's.
#pragma once

#include <map>
#include <span>
#include <string>

#include "runtime/kernel.h"

struct Module {
  std::map<std::string, Kernel> kernels;
  std::map<std::string, std::span<u8>> symbols;
};

bool is_code_object(const u8* bytes);

// Of a code object: gfx942 or gfx90a, or else nothing.
std::string target_of(const u8* code_object);

// Loads a code object or a bundle's, for good. Null if there is no code for the target.
const Module* load_module(const u8* image, const std::string& target);
