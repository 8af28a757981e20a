// The vector unit's conversions between types.
#include <algorithm>
#include <cmath>
#include <limits>

#include "isa/modifiers.h"
#include "isa/table.h"

namespace {

// Rounds towards zero, and stops at the type's ends. NaN becomes 0.
template <class T>
T to_integer(double value) {
  if (std::isnan(value)) return 0;
  return static_cast<T>(std::clamp<double>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

u32 pack(f16 low, f16 high) { return std::bit_cast<u16>(low) | u32{std::bit_cast<u16>(high)} << 16; }

f16 half_towards_zero(float value) {
  const f16 nearest = static_cast<f16>(value);
  if (std::abs(static_cast<float>(nearest)) > std::abs(value))
    return std::bit_cast<f16>(static_cast<u16>(std::bit_cast<u16>(nearest) - 1));
  return nearest;
}

// gfx942's 8-bit floats. They have no infinity, and what would be -0 is their one NaN.
template <int mantissa_bits, int bias>
struct Float8 {
  static constexpr u32 nan = 0x80;
  static constexpr int one = 1 << mantissa_bits;

  static float widen(u32 byte) {
    if ((byte & 0xff) == nan) return std::numeric_limits<float>::quiet_NaN();
    const int exponent = static_cast<int>(byte & 0x7f) >> mantissa_bits;
    const int mantissa = static_cast<int>(byte % one) + (exponent > 0 ? one : 0);
    const float size = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
    return byte & 0x80 ? -size : size;
  }

  // What is too large becomes NaN.
  static u32 narrow(float value) {
    if (!std::isfinite(value)) return nan;
    if (value == 0) return 0;
    const int exponent = std::max(std::ilogb(value) + bias, 1);
    const float mantissa = std::nearbyint(std::ldexp(std::abs(value), bias + mantissa_bits - exponent));
    const u32 size = (exponent - 1) * one + static_cast<u32>(mantissa);
    if (size > 0x7f) return nan;
    return value < 0 && size > 0 ? size | 0x80 : size;
  }

  static u64 widen_pair(u32 pair) {
    return std::bit_cast<u32>(widen(pair)) | u64{std::bit_cast<u32>(widen(pair >> 8))} << 32;
  }
};

template <class Format>
constexpr Row float8_rows[] = {
    {"v_cvt_f32_#", [](u32 a) { return Format::widen(a); }},
    {"v_cvt_pk_f32_#", [](u32 a) { return Format::widen_pair(a); }},
    {"v_cvt_pk_#_f32", [](float a, float b) -> u16 { return Format::narrow(a) | Format::narrow(b) << 8; },
     keeps_other_half},
};

constexpr Row conversion_rows[] = {
    {"v_cvt_f16_f32", [](float a) { return static_cast<f16>(a); }},
    {"v_cvt_f16_i16", [](i16 a) { return static_cast<f16>(a); }},
    {"v_cvt_f16_u16", [](u16 a) { return static_cast<f16>(a); }},
    {"v_cvt_f32_f16", [](f16 a) { return static_cast<float>(a); }},
    {"v_cvt_f32_f64", [](double a) { return static_cast<float>(a); }},
    {"v_cvt_f32_i32", [](i32 a) { return static_cast<float>(a); }},
    {"v_cvt_f32_u32", [](u32 a) { return static_cast<float>(a); }},
    {"v_cvt_f32_ubyte0", [](u32 a) { return static_cast<float>(a & 0xff); }},
    {"v_cvt_f32_ubyte1", [](u32 a) { return static_cast<float>(a >> 8 & 0xff); }},
    {"v_cvt_f32_ubyte2", [](u32 a) { return static_cast<float>(a >> 16 & 0xff); }},
    {"v_cvt_f32_ubyte3", [](u32 a) { return static_cast<float>(a >> 24); }},
    {"v_cvt_f64_f32", [](float a) { return static_cast<double>(a); }},
    {"v_cvt_f64_i32", [](i32 a) { return static_cast<double>(a); }},
    {"v_cvt_f64_u32", [](u32 a) { return static_cast<double>(a); }},
    {"v_cvt_i16_f16", [](f16 a) { return to_integer<i16>(static_cast<double>(a)); }},
    {"v_cvt_u16_f16", [](f16 a) { return to_integer<u16>(static_cast<double>(a)); }},
    {"v_cvt_i32_f32", [](float a) { return to_integer<i32>(a); }},
    {"v_cvt_u32_f32", [](float a) { return to_integer<u32>(a); }},
    {"v_cvt_i32_f64", [](double a) { return to_integer<i32>(a); }},
    {"v_cvt_u32_f64", [](double a) { return to_integer<u32>(a); }},
    {"v_cvt_flr_i32_f32", [](float a) { return to_integer<i32>(std::floor(a)); }},
    {"v_pack_b32_f16", [](f16 a, f16 b) { return pack(a, b); }},
    {"v_cvt_pkrtz_f16_f32", [](float a, float b) { return pack(half_towards_zero(a), half_towards_zero(b)); }},
};

}  // namespace

void add_conversions(Table& table) {
  table.add(conversion_rows, vector_form);
  table.add(float8_rows<Float8<3, 8>>, vector_form, "fp8");
  table.add(float8_rows<Float8<2, 16>>, vector_form, "bf8");
}
