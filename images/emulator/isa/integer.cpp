// The vector unit's moves, logic and integer arithmetic.
#include <algorithm>
#include <limits>

#include "isa/bits.h"
#include "isa/modifiers.h"
#include "isa/table.h"

namespace {

constexpr Flagged<u32> carrying(u64 value) { return {static_cast<u32>(value), value >> 32 != 0}; }

template <class T>
constexpr T saturated(i64 value) {
  return static_cast<T>(std::clamp<i64>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

template <class T>
constexpr T low24(T value) {
  return extract_bits(value, 0, 24);
}

// Each byte of `choices` picks a byte of the pair, the sign of one of its halves, 0 or 255.
constexpr u32 permute_bytes(u32 high, u32 low, u32 choices) {
  const u64 pair = u64{high} << 32 | low;
  u32 result = 0;
  for (int place = 0; place < 32; place += 8) {
    const u32 choice = choices >> place & 0xff;
    u32 byte = choice == 12 ? 0 : 0xff;
    if (choice < 8) {
      byte = pair >> (8 * choice) & 0xff;
    } else if (choice < 12) {
      byte = (pair >> (16 * (choice - 8) + 15) & 1) * 0xff;
    }
    result |= byte << place;
  }
  return result;
}

constexpr u64 lanes_below(Lane lane) { return (u64{1} << lane.index) - 1; }

constexpr Flagged<u64> multiply_add(u32 a, u32 b, u64 c) {
  const u64 sum = u64{a} * b + c;
  return {sum, sum < c};
}

// The flag is the 65th bit of the sum.
constexpr Flagged<i64> multiply_add(i32 a, i32 b, i64 c) {
  const __int128 sum = static_cast<__int128>(a) * b + c;
  return {static_cast<i64>(sum), sum < 0};
}

constexpr Row move_and_logic_rows[] = {
    {"v_mov_b32 v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", [](u32 a) { return a; }},
    {"v_mov_b64", [](u64 a) { return a; }},
    {"v_cndmask_b32", [](u32 a, u32 b, bool chosen) { return chosen ? b : a; }},
    {"v_not_b32", [](u32 a) { return ~a; }},
    {"v_and_b32", [](u32 a, u32 b) { return a & b; }},
    {"v_or_b32", [](u32 a, u32 b) { return a | b; }},
    {"v_xor_b32", [](u32 a, u32 b) { return a ^ b; }},
    {"v_xnor_b32", [](u32 a, u32 b) { return ~(a ^ b); }},
    {"v_or3_b32", [](u32 a, u32 b, u32 c) { return a | b | c; }},
    {"v_and_or_b32", [](u32 a, u32 b, u32 c) { return (a & b) | c; }},
    {"v_lshlrev_b16", [](u16 a, u16 b) -> u16 { return b << (a & 15); }},
    {"v_lshrrev_b16", [](u16 a, u16 b) -> u16 { return b >> (a & 15); }},
    {"v_ashrrev_i16", [](u16 a, i16 b) { return static_cast<i16>(b >> (a & 15)); }},
    {"v_lshlrev_b32", [](u32 a, u32 b) { return b << (a & 31); }},
    {"v_lshrrev_b32", [](u32 a, u32 b) { return b >> (a & 31); }},
    {"v_ashrrev_i32", [](u32 a, i32 b) { return b >> (a & 31); }},
    {"v_lshlrev_b64", [](u32 a, u64 b) { return b << (a & 63); }},
    {"v_lshrrev_b64", [](u32 a, u64 b) { return b >> (a & 63); }},
    {"v_ashrrev_i64", [](u32 a, i64 b) { return b >> (a & 63); }},
    {"v_lshl_or_b32", [](u32 a, u32 b, u32 c) { return a << (b & 31) | c; }},
    {"v_alignbit_b32", [](u32 a, u32 b, u32 c) -> u32 { return (u64{a} << 32 | b) >> (c & 31); }},
    {"v_alignbyte_b32", [](u32 a, u32 b, u32 c) -> u32 { return (u64{a} << 32 | b) >> (8 * (c & 3)); }},
    {"v_perm_b32", [](u32 a, u32 b, u32 c) { return permute_bytes(a, b, c); }},
    {"v_bfi_b32", [](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); }},
    {"v_bfe_u32", [](u32 a, u32 b, u32 c) { return extract_bits(a, b & 31, c & 31); }},
    {"v_bfe_i32", [](i32 a, u32 b, u32 c) { return extract_bits(a, b & 31, c & 31); }},
    {"v_bfm_b32", [](u32 a, u32 b) { return ((1U << (a & 31)) - 1) << (b & 31); }},
    {"v_bfrev_b32", [](u32 a) { return reverse_bits(a); }},
    {"v_bcnt_u32_b32", [](u32 a, u32 b) { return std::popcount(a) + b; }},
    {"v_ffbl_b32", [](u32 a) { return zeros_below_first_one(a); }},
    {"v_ffbh_u32", [](u32 a) { return zeros_above_last_one(a); }},
    {"v_ffbh_i32", [](i32 a) { return leading_sign_bits(a); }},
    {"v_mbcnt_lo_u32_b32", [](u32 a, u32 b, Lane lane) { return std::popcount(a & lanes_below(lane)) + b; }},
    {"v_mbcnt_hi_u32_b32", [](u32 a, u32 b, Lane lane) { return std::popcount(a & lanes_below(lane) >> 32) + b; }},
};

constexpr Row arithmetic_rows[] = {
    {"v_add_u32 v_add_i32", [](u32 a, u32 b) { return a + b; }},
    {"v_sub_u32 v_sub_i32", [](u32 a, u32 b) { return a - b; }},
    {"v_subrev_u32", [](u32 a, u32 b) { return b - a; }},
    {"v_add3_u32", [](u32 a, u32 b, u32 c) { return a + b + c; }},
    {"v_xad_u32", [](u32 a, u32 b, u32 c) { return (a ^ b) + c; }},
    {"v_sad_u32", [](u32 a, u32 b, u32 c) { return std::max(a, b) - std::min(a, b) + c; }},
    {"v_lshl_add_u32", [](u32 a, u32 b, u32 c) { return (a << (b & 31)) + c; }},
    {"v_add_lshl_u32", [](u32 a, u32 b, u32 c) { return (a + b) << (c & 31); }},
    {"v_lshl_add_u64", [](u64 a, u32 b, u64 c) { return (a << (b & 7)) + c; }},
    {"v_add_co_u32", [](u32 a, u32 b) { return carrying(u64{a} + b); }},
    {"v_sub_co_u32", [](u32 a, u32 b) { return carrying(u64{a} - b); }},
    {"v_subrev_co_u32", [](u32 a, u32 b) { return carrying(u64{b} - a); }},
    {"v_addc_co_u32", [](u32 a, u32 b, bool carry) { return carrying(u64{a} + b + carry); }},
    {"v_subb_co_u32", [](u32 a, u32 b, bool borrow) { return carrying(u64{a} - b - borrow); }},
    {"v_subbrev_co_u32", [](u32 a, u32 b, bool borrow) { return carrying(u64{b} - a - borrow); }},
    {"v_mul_lo_u32", [](u32 a, u32 b) { return a * b; }},
    {"v_mul_hi_u32", [](u32 a, u32 b) { return high_product(a, b); }},
    {"v_mul_hi_i32", [](i32 a, i32 b) { return high_product(a, b); }},
    {"v_mul_u32_u24", [](u32 a, u32 b) { return low24(a) * low24(b); }},
    {"v_mul_i32_i24", [](i32 a, i32 b) -> u32 { return i64{low24(a)} * low24(b); }},
    {"v_mul_hi_u32_u24", [](u32 a, u32 b) { return high_product(low24(a), low24(b)); }},
    {"v_mul_hi_i32_i24", [](i32 a, i32 b) { return high_product(low24(a), low24(b)); }},
    {"v_mad_u32_u24", [](u32 a, u32 b, u32 c) { return low24(a) * low24(b) + c; }},
    {"v_mad_i32_i24", [](i32 a, i32 b, i32 c) -> u32 { return i64{low24(a)} * low24(b) + c; }},
    {"v_mad_u64_u32", [](u32 a, u32 b, u64 c) { return multiply_add(a, b, c); }},
    {"v_mad_i64_i32", [](i32 a, i32 b, i64 c) { return multiply_add(a, b, c); }},

    {"v_add_u16", [](u16 a, u16 b) -> u16 { return a + b; }},
    {"v_sub_u16", [](u16 a, u16 b) -> u16 { return a - b; }},
    {"v_subrev_u16", [](u16 a, u16 b) -> u16 { return b - a; }},
    {"v_add_i16", [](u16 a, u16 b) -> u16 { return a + b; }, keeps_other_half},
    {"v_sub_i16", [](u16 a, u16 b) -> u16 { return a - b; }, keeps_other_half},
    {"v_mul_lo_u16", [](u16 a, u16 b) -> u16 { return u32{a} * b; }},
    {"v_mad_legacy_u16 v_mad_legacy_i16", [](u16 a, u16 b, u16 c) -> u16 { return u32{a} * b + c; }},
    {"v_mad_u16 v_mad_i16", [](u16 a, u16 b, u16 c) -> u16 { return u32{a} * b + c; }, keeps_other_half},
    {"v_mad_u32_u16", [](u16 a, u16 b, u32 c) { return u32{a} * b + c; }},
    {"v_mad_i32_i16", [](i16 a, i16 b, u32 c) { return a * b + c; }},
};

template <class T, int newer = sizeof(T) == 2 ? keeps_other_half : 0, int if_signed = std::is_signed_v<T> ? newer : 0>
constexpr Row ordered_rows[] = {
    {"v_min_#", [](T a, T b) { return std::min(a, b); }},
    {"v_max_#", [](T a, T b) { return std::max(a, b); }},
    {"v_min3_#", [](T a, T b, T c) { return std::min({a, b, c}); }, newer},
    {"v_max3_#", [](T a, T b, T c) { return std::max({a, b, c}); }, newer},
    {"v_med3_#", [](T a, T b, T c) { return std::clamp(c, std::min(a, b), std::max(a, b)); }, newer},
    {"v_add_#:clamp", [](T a, T b) { return saturated<T>(i64{a} + b); }, if_signed},
    {"v_sub_#:clamp", [](T a, T b) { return saturated<T>(i64{a} - b); }, if_signed},
};

}  // namespace

void add_integer(Table& table) {
  table.add(move_and_logic_rows, vector_form);
  table.add(arithmetic_rows, vector_form);
  table.add(ordered_rows<u16>, vector_form, "u16");
  table.add(ordered_rows<i16>, vector_form, "i16");
  table.add(ordered_rows<u32>, vector_form, "u32");
  table.add(ordered_rows<i32>, vector_form, "i32");
}
