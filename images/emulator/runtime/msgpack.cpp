#include "runtime/msgpack.h"

namespace msgpack {
namespace {

constexpr int deepest_nesting = 32;

// NOLINTBEGIN(misc-no-recursion): `deepest_nesting` bounds it.
class Reader {
 public:
  explicit Reader(std::span<const u8> bytes) : rest_(bytes) {}

  [[nodiscard]] bool has_failed() const { return has_failed_; }

  Value read(int depth) {
    Value value;
    const u64 tag = take_number(1);
    if (depth > deepest_nesting) has_failed_ = true;
    if (has_failed_) return value;

    if (tag <= 0x7f) {
      value.number = tag;
    } else if (tag <= 0x8f) {
      read_map(value, tag & 15, depth);
    } else if (tag <= 0x9f) {
      read_list(value, tag & 15, depth);
    } else if (tag <= 0xbf) {
      value.text = take_text(tag & 31);
    } else if (tag <= 0xdf) {
      read_sized(value, tag, depth);
    }
    return value;
  }

 private:
  // The tags of each kind stand for sizes that double from one to the next.
  void read_sized(Value& value, u64 tag, int depth) {
    if (tag >= 0xde) {
      read_map(value, take_number(2U << (tag - 0xde)), depth);
    } else if (tag >= 0xdc) {
      read_list(value, take_number(2U << (tag - 0xdc)), depth);
    } else if (tag >= 0xd9) {
      value.text = take_text(take_number(1U << (tag - 0xd9)));
    } else if (tag >= 0xd4) {
      take(1 + (1U << (tag - 0xd4)));  // An extension of a fixed size.
    } else if (tag >= 0xd0) {
      const u64 size = 1U << (tag - 0xd0);
      const u64 bits = take_number(size);
      if (bits >> (8 * size - 1) == 0) value.number = bits;
    } else if (tag >= 0xcc) {
      value.number = take_number(1U << (tag - 0xcc));
    } else if (tag >= 0xca) {
      take(4U << (tag - 0xca));  // A float.
    } else if (tag >= 0xc7) {
      take(1 + take_number(1U << (tag - 0xc7)));  // An extension.
    } else if (tag >= 0xc4) {
      take(take_number(1U << (tag - 0xc4)));  // Binary data.
    } else if (tag == 0xc1) {
      has_failed_ = true;
    }
  }

  void read_list(Value& value, u64 count, int depth) {
    for (u64 index = 0; index < count && !has_failed_; index++) value.items.push_back(read(depth + 1));
  }

  void read_map(Value& value, u64 count, int depth) {
    for (u64 index = 0; index < count && !has_failed_; index++) {
      value.keys.push_back(read(depth + 1).text);
      value.items.push_back(read(depth + 1));
    }
  }

  std::span<const u8> take(u64 size) {
    if (size > rest_.size()) has_failed_ = true;
    if (has_failed_) return {};
    const std::span<const u8> taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  // Big-endian.
  u64 take_number(u64 size) {
    u64 number = 0;
    for (const u8 byte : take(size)) number = number << 8 | byte;
    return number;
  }

  std::string take_text(u64 size) {
    const std::span<const u8> bytes = take(size);
    return {bytes.begin(), bytes.end()};
  }

  std::span<const u8> rest_;
  bool has_failed_ = false;
};
// NOLINTEND(misc-no-recursion)

}  // namespace

const Value& Value::operator[](std::string_view key) const {
  for (size_t index = 0; index < keys.size(); index++) {
    if (keys[index] == key) return items[index];
  }
  static const auto* const nothing = new Value;
  return *nothing;
}

std::optional<Value> parse(std::span<const u8> bytes) {
  Reader reader(bytes);
  Value value = reader.read(0);
  if (reader.has_failed()) return std::nullopt;
  return value;
}

}  // namespace msgpack
