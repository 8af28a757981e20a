#include "runtime/bundle.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/stop.h"
#include "runtime/targets.h"

namespace bundle {
namespace {

constexpr std::string_view plain_magic = "__CLANG_OFFLOAD_BUNDLE__";
constexpr std::string_view compressed_magic = "CCOB";
// The list of targets ends well within this.
constexpr u64 head_size = 16 << 10;

bool starts_with(const u8* bytes, std::string_view magic) {
  return std::memcmp(bytes, magic.data(), magic.size()) == 0;
}

struct Entry {
  u64 offset = 0;
  u64 size = 0;
};

// An entry is named like `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`, or by a newer LLVM like
// `hipv4-amdgpu9.42-amd-amdhsa--gfx942`. The emulated GPUs have XNACK off.
Entry find_exact_entry(const u8* head, const std::string& target) {
  if (!starts_with(head, plain_magic)) lacks("device code that is in neither a clang offload bundle nor an archive");
  const u8* place = head + plain_magic.size() + 8;
  for (u64 left = read_at<u64>(head + plain_magic.size()); left > 0; left--) {
    const std::string_view name(reinterpret_cast<const char*>(place + 24), read_at<u64>(place + 16));
    const bool is_for_target = name.substr(0, name.find(':')).ends_with("-" + target);
    if (is_for_target && name.find("xnack+") == std::string_view::npos) {
      return {.offset = read_at<u64>(place), .size = read_at<u64>(place + 8)};
    }
    place += 24 + name.size();
  }
  return {};
}

Entry find_entry(const u8* head, const std::string& target) {
  for (const std::string& candidate : targets::with_generic(target)) {
    const Entry entry = find_exact_entry(head, candidate);
    if (entry.size > 0) return entry;
  }
  return {};
}

// Reads a compressed bundle from its start.
class Unpacker {
 public:
  explicit Unpacker(const u8* bundle) {
    constexpr u16 zstd = 1;
    const auto version = read_at<u16>(bundle + 4);
    if (version < 2 || version > 3 || read_at<u16>(bundle + 6) != zstd) {
      lacks("compressed bundles other than zstd's of versions 2 and 3");
    }
    const u64 header = version == 2 ? 24 : 32;
    const u64 total = version == 2 ? read_at<u32>(bundle + 8) : read_at<u64>(bundle + 8);
    hash_ = read_at<u64>(bundle + header - 8);
    input_ = {.src = bundle + header, .size = total - header, .pos = 0};
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);
  }

  // Of the unpacked bundle.
  [[nodiscard]] u64 hash() const { return hash_; }

  // Fills `buffer`, unless the bundle ends first. Returns how much it wrote.
  u64 read(std::span<u8> buffer) {
    ZSTD_outBuffer output{.dst = buffer.data(), .size = buffer.size(), .pos = 0};
    while (output.pos < output.size && !ended_) {
      const u64 hint = ZSTD_decompressStream(context_.get(), &output, &input_);
      if (ZSTD_isError(hint)) gpu_fault(std::string("A bundle is damaged: ") + ZSTD_getErrorName(hint));
      ended_ = hint == 0;
    }
    return output.pos;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  ZSTD_inBuffer input_{};
  u64 hash_ = 0;
  bool ended_ = false;
};

Entry find_in_any(const u8* bundle, const std::string& target) {
  if (!starts_with(bundle, compressed_magic)) return find_entry(bundle, target);
  std::vector<u8> head(head_size);
  Unpacker(bundle).read(head);
  return find_entry(head.data(), target);
}

[[noreturn]] void lacks_room() { lacks(std::string("room to unpack a bundle: ") + std::strerror(errno)); }

void unpack_into(int file, Unpacker& unpacker, Entry entry) {
  std::vector<u8> buffer(1 << 20);
  const u64 end = entry.offset + entry.size;
  for (u64 position = 0; position < end;) {
    const bool is_wanted = position >= entry.offset;
    const u64 left = (is_wanted ? end : entry.offset) - position;
    const u64 size = unpacker.read(std::span(buffer).first(std::min<u64>(left, buffer.size())));
    if (size == 0) gpu_fault("A bundle is cut short");
    if (is_wanted && write(file, buffer.data(), size) != static_cast<ssize_t>(size)) lacks_room();
    position += size;
  }
}

// RCCL's bundle takes seconds to unpack, so the first rank of a container does it for all.
std::span<const u8> unpack(const u8* bundle, const std::string& target, Entry entry) {
  Unpacker unpacker(bundle);
  const char* folder = std::getenv("ROCSTACK_EMULATOR_DIR");
  const std::string name = target + "-" + std::to_string(unpacker.hash());
  const int file = folder ? open((folder + ("/" + name)).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)
                          : memfd_create(name.c_str(), MFD_CLOEXEC);
  struct stat status{};
  if (file < 0 || flock(file, LOCK_EX) != 0 || fstat(file, &status) != 0) lacks_room();
  if (static_cast<u64>(status.st_size) != entry.size) unpack_into(file, unpacker, entry);
  const void* mapped = mmap(nullptr, entry.size, PROT_READ, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) lacks_room();
  flock(file, LOCK_UN);
  close(file);
  return {static_cast<const u8*>(mapped), entry.size};
}

}  // namespace

bool has_code_for(const u8* bundle, const std::string& target) { return find_in_any(bundle, target).size > 0; }

std::span<const u8> code_object(const u8* bundle, const std::string& target) {
  const Entry entry = find_in_any(bundle, target);
  if (entry.size > 0 && starts_with(bundle, compressed_magic)) return unpack(bundle, target, entry);
  return {bundle + entry.offset, entry.size};
}

}  // namespace bundle
