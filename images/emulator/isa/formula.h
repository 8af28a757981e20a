// What an instruction computes, written for one lane with plain C++ types. Those types also say how its
// constants and modifiers are to be read.
#pragma once

#include <array>
#include <bit>
#include <type_traits>
#include <utility>

#include "isa/wave.h"

enum class Type : u8 { Integer16, Integer32, Unsigned64, Signed64, Half, Float, Double, Bit, Lane };

// A source that is the lane's own number.
struct Lane {
  u32 index;
};

// A result with a carry or the like: a bit in a lane mask, or for a scalar instruction, SCC.
template <class T>
struct Flagged {
  T value;
  bool flag;
};

constexpr int most_sources = 3;

// A source in every lane. One of 64 bits lies in two registers.
struct Column {
  const u32* low = nullptr;
  const u32* high = nullptr;
};
using Columns = std::array<Column, most_sources>;

struct Results {
  Register low;
  Register high;
  std::array<bool, lane_count> flag;
};

struct Formula {
  // Computes the lanes from `first` up to `end`.
  void (*compute)(const Columns& sources, Results& results, int first, int end) = nullptr;
  Type result = Type::Integer32;
  bool is_flagged = false;
  int source_count = 0;
  std::array<Type, most_sources> sources{};
};

constexpr int bits_of(Type type) {
  if (type == Type::Integer16 || type == Type::Half) return 16;
  return type == Type::Unsigned64 || type == Type::Signed64 || type == Type::Double ? 64 : 32;
}

constexpr bool is_floating(Type type) { return type == Type::Half || type == Type::Float || type == Type::Double; }

namespace lanewise {

template <class T>
constexpr Type type_of = sizeof(T) == 2 ? Type::Integer16 : Type::Integer32;
template <>
inline constexpr Type type_of<u64> = Type::Unsigned64;
template <>
inline constexpr Type type_of<i64> = Type::Signed64;
template <>
inline constexpr Type type_of<f16> = Type::Half;
template <>
inline constexpr Type type_of<float> = Type::Float;
template <>
inline constexpr Type type_of<double> = Type::Double;
template <>
inline constexpr Type type_of<bool> = Type::Bit;
template <>
inline constexpr Type type_of<Lane> = Type::Lane;
template <class T>
constexpr Type type_of<Flagged<T>> = type_of<T>;

template <class T>
constexpr bool is_flagged = false;
template <class T>
constexpr bool is_flagged<Flagged<T>> = true;

template <class T>
T get(const Column& column, int lane) {
  if constexpr (std::is_same_v<T, bool>) {
    return column.low[lane] != 0;
  } else if constexpr (sizeof(T) == 2) {
    return std::bit_cast<T>(static_cast<u16>(column.low[lane]));
  } else if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(column.low[lane]);
  } else {
    return std::bit_cast<T>(column.low[lane] | u64{column.high[lane]} << 32);
  }
}

template <class T>
void put(Results& results, int lane, T result) {
  if constexpr (is_flagged<T>) {
    put(results, lane, result.value);
    results.flag[lane] = result.flag;
  } else if constexpr (sizeof(T) == 2) {
    results.low[lane] = std::bit_cast<u16>(result);
  } else if constexpr (sizeof(T) == 4) {
    results.low[lane] = std::bit_cast<u32>(result);
  } else {
    results.low[lane] = static_cast<u32>(std::bit_cast<u64>(result));
    results.high[lane] = std::bit_cast<u64>(result) >> 32;
  }
}

template <class Lambda, class Result, class... Source, size_t... index>
constexpr Formula make(std::index_sequence<index...> /*indices*/) {
  const auto compute = [](const Columns& sources, Results& results, int first, int end) {
    for (int lane = first; lane < end; lane++) put(results, lane, Lambda{}(get<Source>(sources[index], lane)...));
  };
  return {compute, type_of<Result>, is_flagged<Result>, sizeof...(Source), {type_of<Source>...}};
}

template <class Lambda, class Result, class... Source>
constexpr Formula make(Result (Lambda::* /*call*/)(Source...) const) {
  return make<Lambda, Result, Source...>(std::index_sequence_for<Source...>{});
}

}  // namespace lanewise

// Where an instruction departs from writing its destination from the sources that it lists.
enum Trait : u8 {
  // These add a source after those that it lists.
  reads_destination = 1,
  reads_scc = 2,
  // Its result is 16 bits, and the other half of the register stays. Most such results clear it.
  keeps_other_half = 4,
  // Its listed source is a 16-bit constant with a sign.
  signed_constant = 8,
};

// A line of the table of instructions.
struct Row {
  template <class Lambda>
  constexpr Row(const char* names, Lambda /*lambda*/, int traits = 0)
      : names(names), formula(lanewise::make(&Lambda::operator())), traits(traits) {}

  // Apart by spaces. `NAME:clamp` is the instruction with that modifier.
  const char* names;
  Formula formula;
  int traits;
};
