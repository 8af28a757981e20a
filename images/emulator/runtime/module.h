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

// Whether the bytes are a code object whose segments and sections all lie within them.
bool is_whole_code_object(std::span<const u8> bytes);

// Whether a code object runs on the target, as its own code or as generic code.
bool is_built_for(const u8* code_object, const std::string& target);

// Loads a code object or a bundle's, for good. Null if there is no code for the target.
const Module* load_module(const u8* image, const std::string& target);
