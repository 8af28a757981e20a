// The memory that kernels may touch. It is all host memory, at the same address on both sides.
#pragma once

#include <optional>

#include "numbers.h"

namespace memory {

constexpr u64 page = 4096;

enum class Kind : u8 {
  Device,
  Managed,
  // Another process's device memory.
  Imported,
  Pinned,
  // The program's own memory, after hipHostRegister.
  Registered,
  // Code objects and kernel arguments.
  Internal,
};

struct Block {
  u8* start = nullptr;
  u64 size = 0;
  Kind kind = Kind::Internal;
  int device = 0;
  // Device memory is a memfd, so that another process can map it.
  int file = -1;
};

struct Range {
  u64 start = 0;
  u64 end = 0;

  [[nodiscard]] bool holds(u64 address, u64 size) const {
    return address >= start && address < end && size <= end - address;
  }
};

// What one process needs to map another's block.
struct Handle {
  int process;
  int file;
  u64 size;
};

// These return null if they fail.
u8* allocate(u64 size, Kind kind, int device);
u8* import(const Handle& handle, int device);

// Returns false if a block starts there already.
bool add(const Block& block);
void release(const Block& block);

std::optional<Block> find(const void* address);

// The whole pages of the block at an address, as a GPU maps them. Empty if there is no block.
Range mapped_pages(u64 address);

u64 used_on(int device);

}  // namespace memory
