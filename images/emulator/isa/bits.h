// Bit tricks that the scalar and the vector instructions share.
#pragma once

#include <bit>

#include "numbers.h"

// `count` bits from `shift` up, extended as T is.
template <class T>
constexpr T extract_bits(T value, u32 shift, u32 count) {
  constexpr u32 size = 8 * sizeof(T);
  if (count == 0) return 0;
  if (shift + count >= size) return value >> shift;
  return static_cast<T>(value << (size - shift - count)) >> (size - count);
}

constexpr u32 reverse_bits(u32 value) {
  u32 reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed |= (value >> bit & 1) << (31 - bit);
  return reversed;
}

// These three give -1 if there is no such bit.
template <class T>
constexpr i32 zeros_below_first_one(T value) {
  return value == 0 ? -1 : std::countr_zero(value);
}

template <class T>
constexpr i32 zeros_above_last_one(T value) {
  return value == 0 ? -1 : std::countl_zero(value);
}

constexpr i32 leading_sign_bits(i32 value) { return zeros_above_last_one<u32>(value < 0 ? ~value : value); }

constexpr u32 high_product(u32 a, u32 b) { return u64{a} * b >> 32; }
constexpr i32 high_product(i32 a, i32 b) { return static_cast<i32>(i64{a} * b >> 32); }
