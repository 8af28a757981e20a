// The vector unit's floating-point arithmetic. It rounds to nearest and keeps denormals, as HIP sets a GPU
// up to do. Where a GPU only approximates, as for a reciprocal or a logarithm, this is exact.
#include <cmath>
#include <numbers>

#include "isa/modifiers.h"
#include "isa/table.h"

namespace {

// A NaN loses to a number, and -0 is less than 0.
double smaller(double a, double b) { return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b; }
double larger(double a, double b) { return -smaller(-a, -b); }

double median(double a, double b, double c) {
  if (std::isnan(a) || std::isnan(b) || std::isnan(c)) return smaller(smaller(a, b), c);
  return larger(smaller(a, b), smaller(larger(a, b), c));
}

template <class T>
T fused(T a, T b, T c) {
  using Exact = std::conditional_t<std::is_same_v<T, float>, float, double>;
  return static_cast<T>(std::fma(static_cast<Exact>(a), static_cast<Exact>(b), static_cast<Exact>(c)));
}

// Never 1, which the fraction of a small negative number would round to.
template <class T>
T fraction(T a) {
  using Bits = std::conditional_t<sizeof(T) == 2, u16, std::conditional_t<sizeof(T) == 4, u32, u64>>;
  const T result = static_cast<T>(a - std::floor(double{a}));
  return result == T{1} ? std::bit_cast<T>(static_cast<Bits>(std::bit_cast<Bits>(result) - 1)) : result;
}

double mantissa(double a) {
  int ignored = 0;
  return std::frexp(a, &ignored);
}

i32 exponent(double a) {
  int found = 0;
  std::frexp(a, &found);
  return std::isfinite(a) ? found : 0;
}

// The argument of v_sin and v_cos is in whole turns.
double radians(double turns) { return 2 * std::numbers::pi * std::remainder(turns, 1.0); }

// Most are computed as doubles. That is exact enough for the second rounding to change nothing.
template <class T, int newer = sizeof(T) == 2 ? keeps_other_half : 0,
          class Power = std::conditional_t<sizeof(T) == 2, i16, i32>>
constexpr Row floating_rows[] = {
    {"v_add_#", [](T a, T b) { return a + b; }},
    {"v_sub_#", [](T a, T b) { return a - b; }},
    {"v_subrev_#", [](T a, T b) { return b - a; }},
    {"v_mul_#", [](T a, T b) { return a * b; }},
    {"v_fma_# v_fmamk_# v_fmaak_#", [](T a, T b, T c) { return fused(a, b, c); }, newer},
    {"v_fmac_#", [](T a, T b, T old) { return fused(a, b, old); }, reads_destination},
    {"v_min_#", [](T a, T b) { return T(smaller(a, b)); }},
    {"v_max_#", [](T a, T b) { return T(larger(a, b)); }},
    {"v_min3_#", [](T a, T b, T c) { return T(smaller(smaller(a, b), c)); }, newer},
    {"v_max3_#", [](T a, T b, T c) { return T(larger(larger(a, b), c)); }, newer},
    {"v_med3_#", [](T a, T b, T c) { return T(median(a, b, c)); }, newer},
    {"v_floor_#", [](T a) { return T(std::floor(double{a})); }},
    {"v_ceil_#", [](T a) { return T(std::ceil(double{a})); }},
    {"v_trunc_#", [](T a) { return T(std::trunc(double{a})); }},
    {"v_rndne_#", [](T a) { return T(std::nearbyint(double{a})); }},
    {"v_fract_#", [](T a) { return fraction(a); }},
    {"v_ldexp_#", [](T a, Power b) { return T(std::ldexp(double{a}, b)); }},
    {"v_frexp_mant_#", [](T a) { return T(mantissa(a)); }},
    {"v_frexp_exp_i32_# v_frexp_exp_i16_#", [](T a) { return Power(exponent(a)); }},
    {"v_rcp_# v_rcp_iflag_#", [](T a) { return T(1 / double{a}); }},
    {"v_sqrt_#", [](T a) { return T(std::sqrt(double{a})); }},
    {"v_rsq_#", [](T a) { return T(1 / std::sqrt(double{a})); }},
    {"v_exp_#", [](T a) { return T(std::exp2(double{a})); }},
    {"v_log_#", [](T a) { return T(std::log2(double{a})); }},
    {"v_sin_#", [](T a) { return T(std::sin(radians(a))); }},
    {"v_cos_#", [](T a) { return T(std::cos(radians(a))); }},

    // A compiler divides with these three, and the result is IEEE's quotient. The last is given both of
    // the original numbers, so it divides them, and the scaling that the first two are for is not needed.
    {"v_div_scale_#", [](T a, T /*divisor*/, T /*dividend*/) { return Flagged<T>{a, false}; }},
    {"v_div_fmas_#", [](T a, T b, T c) { return fused(a, b, c); }},
    {"v_div_fixup_#", [](T /*estimate*/, T divisor, T dividend) { return dividend / divisor; }, newer},
};

// These round the product before they add.
constexpr Row unfused_rows[] = {
    {"v_mad_f32 v_madmk_f32 v_madak_f32", [](float a, float b, float c) { return a * b + c; }},
    {"v_mac_f32", [](float a, float b, float old) { return a * b + old; }, reads_destination},
    {"v_mul_legacy_f32", [](float a, float b) { return a == 0 || b == 0 ? 0 : a * b; }},
};

}  // namespace

void add_floating(Table& table) {
  table.add(floating_rows<f16>, vector_form, "f16");
  table.add(floating_rows<float>, vector_form, "f32");
  table.add(floating_rows<double>, vector_form, "f64");
  table.add(unfused_rows, vector_form);
}
