// A loaded kernel, and one launch of it.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "numbers.h"

// The 64 bytes that tell a GPU how to start a kernel, as LLVM's AMDGPU guide lays them out.
struct Descriptor {
  u32 shared_size;
  u32 scratch_size;
  u32 arguments_size;
  u32 reserved;
  i64 entry_offset;
  std::array<u32, 5> reserved_too;
  u32 resources3;
  u32 resources1;
  u32 resources2;
  u16 properties;
  u16 preload;
  u32 reserved_last;
};
static_assert(sizeof(Descriptor) == 64);

struct Argument {
  // Such as `by_value`. One that starts with `hidden_` is the runtime's to give.
  std::string kind;
  u64 offset = 0;
  u64 size = 0;

  [[nodiscard]] bool is_hidden() const { return kind.starts_with("hidden_"); }
};

struct Kernel {
  std::string name;
  std::string target;
  const Descriptor* descriptor = nullptr;
  std::vector<Argument> arguments;
  u64 most_threads = 0;
};

using Extent = std::array<u32, 3>;

struct Launch {
  const Kernel* kernel = nullptr;
  Extent groups{};
  Extent threads{};
  u32 dynamic_shared_size = 0;
  // The program's own arguments, each at its offset.
  std::vector<u8> arguments;
};
