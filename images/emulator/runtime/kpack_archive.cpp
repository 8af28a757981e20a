#include "runtime/kpack_archive.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <memory>

namespace kpack {
namespace {

// `KPAK`, a u32 version, and the u64 offset of the table of contents.
constexpr u64 header_size = 16;

std::span<const u8> map_file(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) throw Unreadable(std::strerror(errno));
  struct stat status{};
  const bool has_header = fstat(file, &status) == 0 && static_cast<u64>(status.st_size) >= header_size;
  const void* mapped = has_header ? mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  const std::string problem = has_header ? std::strerror(errno) : "it is cut short";
  close(file);
  if (mapped == MAP_FAILED) throw Unreadable(problem);
  return {static_cast<const u8*>(mapped), static_cast<u64>(status.st_size)};
}

void unmap_file(std::span<const u8> bytes) { munmap(const_cast<u8*>(bytes.data()), bytes.size()); }

std::span<const u8> slice(std::span<const u8> bytes, u64 offset, u64 size) {
  if (offset > bytes.size() || size > bytes.size() - offset) throw Unreadable("an entry lies beyond its end");
  return bytes.subspan(offset, size);
}

u64 number_in(const msgpack::Value& map, const std::string& key) {
  const std::optional<u64> number = map[key].number;
  if (!number) throw Unreadable("its table of contents lacks `" + key + "`");
  return *number;
}

msgpack::Value read_contents(std::span<const u8> bytes) {
  if (std::memcmp(bytes.data(), "KPAK", 4) != 0) throw Unreadable("it does not start with KPAK");
  const auto version = read_at<u32>(&bytes[4]);
  if (version != 1) throw Unreadable("its version is " + std::to_string(version) + ", and only 1 is known");
  const auto offset = read_at<u64>(&bytes[8]);
  if (offset >= bytes.size()) throw Unreadable("it is cut short");
  std::optional<msgpack::Value> contents = msgpack::parse(bytes.subspan(offset));
  if (!contents || contents->keys.empty()) throw Unreadable("its table of contents is malformed or cut short");
  return std::move(*contents);
}

// The output grows as it is written, so a wrong `size` asks for no memory.
std::vector<u8> decompress(std::span<const u8> frame, u64 size) {
  constexpr u64 step = 1 << 20;
  constexpr u64 most_reserved = 1 << 30;
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax, 31);
  ZSTD_inBuffer input{.src = frame.data(), .size = frame.size(), .pos = 0};
  std::vector<u8> bytes;
  bytes.reserve(std::min(size, most_reserved) + step);
  for (bool has_ended = false; !has_ended && bytes.size() <= size;) {
    const u64 done = bytes.size();
    bytes.resize(done + step);
    ZSTD_outBuffer output{.dst = bytes.data(), .size = bytes.size(), .pos = done};
    const u64 hint = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(hint)) throw Unreadable(std::string("zstd says: ") + ZSTD_getErrorName(hint));
    has_ended = hint == 0;
    if (!has_ended && output.pos < output.size) throw Unreadable("a zstd frame is cut short");
    bytes.resize(output.pos);
  }
  if (bytes.size() != size) throw Unreadable("a code object has another size than its table of contents says");
  return bytes;
}

}  // namespace

Archive::Archive(const std::string& path) : bytes_(map_file(path)) {
  try {
    contents_ = read_contents(bytes_);
  } catch (const Unreadable&) {
    unmap_file(bytes_);
    throw;
  }
}

Archive::~Archive() { unmap_file(bytes_); }

bool Archive::has(const std::string& key, const std::string& target) const {
  const bool is_listed = std::ranges::count(contents_["gfx_arches"].items, target, &msgpack::Value::text) > 0;
  return is_listed && !contents_["toc"][key][target].keys.empty();
}

std::vector<u8> Archive::unpack(const std::string& key, const std::string& target) const {
  const msgpack::Value& entry = contents_["toc"][key][target];
  const u64 ordinal = number_in(entry, "ordinal");
  const std::string& scheme = contents_["compression_scheme"].text;
  if (scheme == "zstd-per-kernel") return decompress(zstd_frame(ordinal), number_in(entry, "original_size"));
  if (scheme != "none" && !scheme.empty()) throw Unreadable("its compression scheme `" + scheme + "` is unknown");

  const std::vector<msgpack::Value>& blobs = contents_["blobs"].items;
  if (ordinal >= blobs.size()) throw Unreadable("it has no entry " + std::to_string(ordinal));
  const auto blob = slice(bytes_, number_in(blobs[ordinal], "offset"), number_in(blobs[ordinal], "size"));
  return {blob.begin(), blob.end()};
}

// The frames follow their u32 count, and each follows its u32 length.
std::span<const u8> Archive::zstd_frame(u64 ordinal) const {
  const auto frames = slice(bytes_, number_in(contents_, "zstd_offset"), number_in(contents_, "zstd_size"));
  const auto length_at = [&](u64 offset) { return u64{read_at<u32>(slice(frames, offset, 4).data())}; };
  if (ordinal >= length_at(0)) throw Unreadable("it has no entry " + std::to_string(ordinal));
  u64 offset = 4;
  for (u64 skipped = 0; skipped < ordinal; skipped++) offset += 4 + length_at(offset);
  return slice(frames, offset + 4, length_at(offset));
}

}  // namespace kpack
