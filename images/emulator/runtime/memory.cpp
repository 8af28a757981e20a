#include "runtime/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <string>

namespace memory {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<u64, Block> by_start;
};

// Never destroyed, for kernels may still be running as the process exits.
Registry& registry() {
  static auto* const registry = new Registry;
  return *registry;
}

u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }

// A GPU maps more than was asked for, and compilers rely on that when they widen a load.
u64 with_slack(u64 size) { return size + page; }

u8* map(Block block) {
  const int flags = block.file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void* start = mmap(nullptr, with_slack(block.size), PROT_READ | PROT_WRITE, flags, block.file, 0);
  if (start == MAP_FAILED) {
    close(block.file);
    return nullptr;
  }
  block.start = static_cast<u8*>(start);
  add(block);
  return block.start;
}

std::optional<Block> last_starting_by(u64 address) {
  const std::scoped_lock lock(registry().mutex);
  const auto after = registry().by_start.upper_bound(address);
  if (after == registry().by_start.begin()) return std::nullopt;
  return std::prev(after)->second;
}

}  // namespace

u8* allocate(u64 size, Kind kind, int device) {
  Block block{.size = size, .kind = kind, .device = device};
  if (kind == Kind::Device) {
    block.file = memfd_create("emulated GPU", MFD_CLOEXEC);
    if (ftruncate(block.file, static_cast<off_t>(with_slack(size))) != 0) {
      close(block.file);
      return nullptr;
    }
  }
  return map(block);
}

u8* import(const Handle& handle, int device) {
  const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  return map({.size = handle.size, .kind = Kind::Imported, .device = device, .file = file});
}

bool add(const Block& block) {
  const std::scoped_lock lock(registry().mutex);
  return registry().by_start.emplace(address_of(block.start), block).second;
}

void release(const Block& block) {
  {
    const std::scoped_lock lock(registry().mutex);
    registry().by_start.erase(address_of(block.start));
  }
  if (block.kind == Kind::Internal) {
    munmap(block.start, with_slack(block.size));
  } else if (block.kind != Kind::Registered) {
    // The addresses stay taken, so that a kernel that still uses them faults.
    const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (mmap(block.start, with_slack(block.size), PROT_NONE, flags, -1, 0) == MAP_FAILED)
      munmap(block.start, with_slack(block.size));
  }
  if (block.file >= 0) close(block.file);
}

std::optional<Block> find(const void* address) {
  const std::optional<Block> block = last_starting_by(address_of(address));
  if (block && address_of(address) - address_of(block->start) < block->size) return block;
  return std::nullopt;
}

Range mapped_pages(u64 address) {
  const std::optional<Block> block = last_starting_by(address | (page - 1));
  if (!block) return {};
  const u64 start = address_of(block->start);
  const u64 end = start + (block->kind == Kind::Registered ? block->size : with_slack(block->size));
  return {.start = start / page * page, .end = (end + page - 1) / page * page};
}

u64 used_on(int device) {
  const std::scoped_lock lock(registry().mutex);
  u64 used = 0;
  for (const auto& [start, block] : registry().by_start) {
    if (block.kind == Kind::Device && block.device == device) used += block.size;
  }
  return used;
}

}  // namespace memory
