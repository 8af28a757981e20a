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

// Rounds to nearest, and a tie to even.
u32 bfloat_of(float value) {
  const auto bits = std::bit_cast<u32>(value);
  if (std::isnan(value)) return bits >> 16 | 0x40;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// An 8-bit float without its sign, and with no special values.
template <int mantissa_bits, int bias>
struct Magnitude {
  static constexpr int one = 1 << mantissa_bits;

  static float widen(u32 byte) {
    const int exponent = static_cast<int>(byte & 0x7f) >> mantissa_bits;
    const int mantissa = static_cast<int>(byte % one) + (exponent > 0 ? one : 0);
    return std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
  }

  // The result is above 0x7f if the value is too large, or is not finite.
  static u32 narrow(float value) {
    if (!std::isfinite(value)) return 0x80;
    if (value == 0) return 0;
    const int exponent = std::max(std::ilogb(value) + bias, 1);
    const float mantissa = std::nearbyint(std::ldexp(std::abs(value), bias + mantissa_bits - exponent));
    return (exponent - 1) * one + static_cast<u32>(mantissa);
  }
};

// gfx942's 8-bit floats. They have no infinity, and what would be -0 is their one NaN.
template <class Size>
struct FnuzFloat8 {
  static constexpr u32 nan = 0x80;

  static float widen(u32 byte) {
    if ((byte & 0xff) == nan) return std::numeric_limits<float>::quiet_NaN();
    return byte & 0x80 ? -Size::widen(byte) : Size::widen(byte);
  }

  // What is too large becomes NaN.
  static u32 narrow(float value) {
    const u32 size = Size::narrow(value);
    if (size > 0x7f) return nan;
    return value < 0 && size > 0 ? size | 0x80 : size;
  }
};

// gfx950's 8-bit floats, which are the Open Compute Project's. Above `largest` they have an infinity if there is room,
// and then NaNs.
template <class Size, u32 largest>
struct OcpFloat8 {
  static constexpr u32 nan = 0x7f;

  static float widen(u32 byte) {
    const u32 size = byte & 0x7f;
    if (size > std::min(largest + 1, nan - 1)) return std::numeric_limits<float>::quiet_NaN();
    const float value = size > largest ? std::numeric_limits<float>::infinity() : Size::widen(size);
    return byte & 0x80 ? -value : value;
  }

  static u32 narrow(float value) {
    const u32 size = std::isnan(value) ? nan : std::min(Size::narrow(value), largest + 1);
    return std::signbit(value) ? size | 0x80 : size;
  }
};

template <class Format>
u64 widen_pair(u32 pair) {
  return std::bit_cast<u32>(Format::widen(pair)) | u64{std::bit_cast<u32>(Format::widen(pair >> 8))} << 32;
}

// Only the exponent of a scale counts.
int exponent_of_scale(float scale) { return static_cast<int>(std::bit_cast<u32>(scale) >> 23 & 0xff) - 127; }

template <class Format>
f16 widen_scaled(u32 byte, float scale) {
  return static_cast<f16>(std::ldexp(Format::widen(byte), exponent_of_scale(scale)));
}

template <class Format>
u32 narrow_scaled(u32 half, float scale) {
  const auto value = static_cast<float>(std::bit_cast<f16>(static_cast<u16>(half)));
  return Format::narrow(std::ldexp(value, -exponent_of_scale(scale)));
}

template <class Format>
constexpr Row scaled_rows[] = {
    {"v_cvt_scalef32_pk_f16_#",
     [](u16 a, float scale) { return pack(widen_scaled<Format>(a, scale), widen_scaled<Format>(a >> 8, scale)); }},
    {"v_cvt_scalef32_pk_#_f16",
     [](u32 a, float scale) -> u16 {
       return narrow_scaled<Format>(a, scale) | narrow_scaled<Format>(a >> 16, scale) << 8;
     },
     keeps_other_half},
};

template <class Format>
constexpr Row float8_rows[] = {
    {"v_cvt_f32_#", [](u32 a) { return Format::widen(a); }},
    {"v_cvt_pk_f32_#", [](u32 a) { return widen_pair<Format>(a); }},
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
    {"v_cvt_f32_bf16", [](u16 a) { return u32{a} << 16; }},
    {"v_cvt_pk_bf16_f32", [](float a, float b) { return bfloat_of(a) | bfloat_of(b) << 16; }},
    {"v_cvt_pk_f16_f32", [](float a, float b) { return pack(static_cast<f16>(a), static_cast<f16>(b)); }},
    {"v_pack_b32_f16", [](f16 a, f16 b) { return pack(a, b); }},
    {"v_cvt_pkrtz_f16_f32", [](float a, float b) { return pack(half_towards_zero(a), half_towards_zero(b)); }},
};

}  // namespace

void add_conversions(Table& table) {
  table.add(conversion_rows, vector_form);
  table.add(float8_rows<FnuzFloat8<Magnitude<3, 8>>>, vector_form, "fp8");
  table.add(float8_rows<FnuzFloat8<Magnitude<2, 16>>>, vector_form, "bf8");
}

void add_gfx950_conversions(Table& table) {
  using Fp8 = OcpFloat8<Magnitude<3, 7>, 0x7e>;
  using Bf8 = OcpFloat8<Magnitude<2, 15>, 0x7b>;
  table.add(float8_rows<Fp8>, vector_form, "fp8");
  table.add(float8_rows<Bf8>, vector_form, "bf8");
  table.add(scaled_rows<Fp8>, vector_form, "fp8");
  table.add(scaled_rows<Bf8>, vector_form, "bf8");
}
