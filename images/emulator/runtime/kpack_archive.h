// One .kpack file: the code objects that AMD's builds take out of their libraries, by library and gfx target.
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/msgpack.h"

namespace kpack {

// Its text says what is wrong with the archive, such as "it is cut short".
struct Unreadable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Archive {
 public:
  // Throws Unreadable.
  explicit Archive(const std::string& path);
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive();

  // A key is a library's `kernel_name`, `#` and an index. A target is spelt as the archive does, with any features.
  [[nodiscard]] bool has(const std::string& key, const std::string& target) const;

  // The code object of an entry that it has. Throws Unreadable.
  [[nodiscard]] std::vector<u8> unpack(const std::string& key, const std::string& target) const;

 private:
  [[nodiscard]] std::span<const u8> zstd_frame(u64 ordinal) const;

  std::span<const u8> bytes_;
  msgpack::Value contents_;
};

}  // namespace kpack
