// Reads MessagePack, in which .kpack archives and the libraries that use them describe themselves.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "numbers.h"

namespace msgpack {

// A value of a kind that .kpack has no use for, such as a float, is read as an empty one.
struct Value {
  // Of an integer that is not negative.
  std::optional<u64> number;
  std::string text;
  // A list's items, or a map's values.
  std::vector<Value> items;
  // A map's keys, one for each item.
  std::vector<std::string> keys;

  // An empty value if this is no map, or lacks the key.
  const Value& operator[](std::string_view key) const;
};

// The value that `bytes` start with. Nothing if it is malformed or cut short.
std::optional<Value> parse(std::span<const u8> bytes);

}  // namespace msgpack
