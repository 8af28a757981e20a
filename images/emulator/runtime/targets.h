// The gfx targets that the emulator runs, and how they differ.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "numbers.h"

namespace targets {

struct Target {
  const char* name;
  // The generic target whose code it also runs, or null.
  const char* generic;
  // gfx942 is version 9.4.2.
  int minor;
  int step;
  // For a group, in bytes.
  u32 shared_memory_size;
};

// The preferred one first, as in src/model/gfx.rs.
constexpr std::array<Target, 3> all{{
    {"gfx942", "gfx9-4-generic", 4, 2, 64 << 10},
    {"gfx90a", nullptr, 0, 10, 64 << 10},
    {"gfx950", "gfx9-4-generic", 5, 0, 160 << 10},
}};

constexpr u32 largest_shared_memory_size = 160 << 10;

// `name` is that of one of `all`.
inline const Target& named(const std::string& name) {
  for (const Target& target : all) {
    if (name == target.name) return target;
  }
  return all.front();
}

// The targets whose code runs on this one, the best first.
inline std::vector<std::string> with_generic(const std::string& name) {
  if (const char* generic = named(name).generic) return {name, generic};
  return {name};
}

}  // namespace targets
