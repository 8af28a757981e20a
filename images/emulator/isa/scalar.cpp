// The scalar unit's arithmetic. A flagged result sets SCC, and any other leaves it.
#include "isa/scalar.h"

#include <algorithm>

#include "isa/bits.h"
#include "isa/syntax.h"
#include "isa/table.h"

void decode_sources(Instruction& instruction, Syntax& syntax) {
  const Operation& operation = *instruction.operation;
  for (int index = 0; index < operation.formula.source_count; index++) {
    Operand& source = instruction.sources[index];
    const bool is_last = index + 1 == operation.formula.source_count;
    if (is_last && (operation.traits & reads_destination)) {
      source = instruction.destination;
    } else if (!(is_last && (operation.traits & reads_scc)) && operation.formula.sources[index] != Type::Lane) {
      source = syntax.take_operand(operation.formula.sources[index]);
      if (operation.traits & signed_constant && source.kind == Operand::Kind::Constant) {
        source.constant = static_cast<i16>(source.constant);
      }
    }
  }
}

ScalarResult compute_once(const Formula& formula, const std::array<u64, most_sources>& sources) {
  std::array<std::array<u32, 2>, most_sources> halves;
  Columns columns;
  for (int index = 0; index < most_sources; index++) {
    halves[index] = std::bit_cast<std::array<u32, 2>>(sources[index]);
    columns[index] = {.low = &halves[index].front(), .high = &halves[index].back()};
  }
  Results results;
  results.high[0] = 0;
  results.flag[0] = false;
  formula.compute(columns, results, 0, 1);
  return {.value = results.low[0] | u64{results.high[0]} << 32, .flag = results.flag[0]};
}

ScalarResult compute_scalar(const Wave& wave, const Instruction& instruction) {
  const Formula& formula = instruction.operation->formula;
  std::array<u64, most_sources> sources{};
  for (int index = 0; index < formula.source_count; index++) {
    sources[index] = formula.sources[index] == Type::Bit ? wave.scc : value_of(wave, instruction.sources[index]);
  }
  return compute_once(formula, sources);
}

namespace {

void decode_scalar(Instruction& instruction, Syntax& syntax) {
  instruction.destination = syntax.take_operand();
  decode_sources(instruction, syntax);
}

void run_scalar(Wave& wave, const Instruction& instruction) {
  const ScalarResult result = compute_scalar(wave, instruction);
  set_scalar(wave, instruction.destination, result.value);
  if (instruction.operation->formula.is_flagged) wave.scc = result.flag;
}

void decode_save_exec(Instruction& instruction, Syntax& syntax) {
  instruction.destination = syntax.take_operand();
  instruction.sources[0] = syntax.take_operand(Type::Unsigned64);
}

// Saves the mask of active lanes, and combines the source with it.
void run_save_exec(Wave& wave, const Instruction& instruction) {
  const ScalarResult result =
      compute_once(instruction.operation->formula, {value_of(wave, instruction.sources[0]), wave.active()});
  set_scalar(wave, instruction.destination, wave.active());
  wave.set_pair(exec, result.value);
  wave.scc = result.flag;
}

template <class T>
constexpr Flagged<T> nonzero(T value) {
  return {value, value != 0};
}

constexpr Flagged<u32> with_carry(u64 value) { return {static_cast<u32>(value), value >> 32 != 0}; }

constexpr Flagged<i32> with_overflow(i64 value) { return {static_cast<i32>(value), value != static_cast<i32>(value)}; }

// Each is `s_NAME_b32`, `s_NAME_b64` and `s_NAME_saveexec_b64`.
template <class T>
constexpr Row logic_rows[] = {
    {"s_and_#", [](T a, T b) { return nonzero<T>(a & b); }},
    {"s_or_#", [](T a, T b) { return nonzero<T>(a | b); }},
    {"s_xor_#", [](T a, T b) { return nonzero<T>(a ^ b); }},
    {"s_andn2_#", [](T a, T b) { return nonzero<T>(a & ~b); }},
    {"s_orn2_#", [](T a, T b) { return nonzero<T>(a | ~b); }},
    {"s_nand_#", [](T a, T b) { return nonzero<T>(~(a & b)); }},
    {"s_nor_#", [](T a, T b) { return nonzero<T>(~(a | b)); }},
    {"s_xnor_#", [](T a, T b) { return nonzero<T>(~(a ^ b)); }},
};

template <class T, class Signed = std::make_signed_t<T>, u32 last_bit = 8 * sizeof(T) - 1>
constexpr Row scalar_bit_rows[] = {
    {"s_mov_b#", [](T a) { return a; }},
    {"s_cselect_b#", [](T a, T b, bool scc) { return scc ? a : b; }, reads_scc},
    {"s_not_b#", [](T a) { return nonzero<T>(~a); }},
    {"s_lshl_b#", [](T a, u32 b) { return nonzero<T>(a << (b & last_bit)); }},
    {"s_lshr_b#", [](T a, u32 b) { return nonzero<T>(a >> (b & last_bit)); }},
    {"s_ashr_i#", [](Signed a, u32 b) { return nonzero<Signed>(a >> (b & last_bit)); }},
    {"s_bfe_u#", [](T a, u32 b) { return nonzero(extract_bits(a, b & last_bit, b >> 16 & 127)); }},
    {"s_bfe_i#", [](Signed a, u32 b) { return nonzero(extract_bits(a, b & last_bit, b >> 16 & 127)); }},
    {"s_bfm_b#", [](u32 a, u32 b) { return ((T{1} << (a & last_bit)) - 1) << (b & last_bit); }},
    {"s_bcnt1_i32_b#", [](T a) { return nonzero(std::popcount(a)); }},
    {"s_ff1_i32_b#", [](T a) { return zeros_below_first_one(a); }},
    {"s_flbit_i32_b#", [](T a) { return zeros_above_last_one(a); }},
    {"s_bitset0_b#", [](u32 a, T old) { return old & ~(T{1} << (a & last_bit)); }, reads_destination},
    {"s_bitset1_b#", [](u32 a, T old) { return old | T{1} << (a & last_bit); }, reads_destination},
};

constexpr Row scalar_rows[] = {
    {"s_movk_i32", [](u32 a) { return a; }, signed_constant},
    {"s_add_u32", [](u32 a, u32 b) { return with_carry(u64{a} + b); }},
    {"s_sub_u32", [](u32 a, u32 b) { return with_carry(u64{a} - b); }},
    {"s_addc_u32", [](u32 a, u32 b, bool scc) { return with_carry(u64{a} + b + scc); }, reads_scc},
    {"s_subb_u32", [](u32 a, u32 b, bool scc) { return with_carry(u64{a} - b - scc); }, reads_scc},
    {"s_add_i32", [](i32 a, i32 b) { return with_overflow(i64{a} + b); }},
    {"s_sub_i32", [](i32 a, i32 b) { return with_overflow(i64{a} - b); }},
    {"s_addk_i32", [](i32 a, i32 old) { return with_overflow(i64{a} + old); }, signed_constant | reads_destination},
    {"s_mul_i32", [](u32 a, u32 b) { return a * b; }},
    {"s_mulk_i32", [](u32 a, u32 old) { return a * old; }, signed_constant | reads_destination},
    {"s_mul_hi_u32", [](u32 a, u32 b) { return high_product(a, b); }},
    {"s_mul_hi_i32", [](i32 a, i32 b) { return high_product(a, b); }},
    {"s_lshl1_add_u32", [](u32 a, u32 b) { return with_carry((u64{a} << 1) + b); }},
    {"s_lshl2_add_u32", [](u32 a, u32 b) { return with_carry((u64{a} << 2) + b); }},
    {"s_lshl3_add_u32", [](u32 a, u32 b) { return with_carry((u64{a} << 3) + b); }},
    {"s_lshl4_add_u32", [](u32 a, u32 b) { return with_carry((u64{a} << 4) + b); }},
    {"s_min_i32", [](i32 a, i32 b) { return Flagged<i32>{std::min(a, b), a < b}; }},
    {"s_min_u32", [](u32 a, u32 b) { return Flagged<u32>{std::min(a, b), a < b}; }},
    {"s_max_i32", [](i32 a, i32 b) { return Flagged<i32>{std::max(a, b), a > b}; }},
    {"s_max_u32", [](u32 a, u32 b) { return Flagged<u32>{std::max(a, b), a > b}; }},
    {"s_abs_i32", [](u32 a) { return nonzero(static_cast<i32>(a) < 0 ? -a : a); }},
    {"s_brev_b32", [](u32 a) { return reverse_bits(a); }},
    {"s_flbit_i32", [](i32 a) { return leading_sign_bits(a); }},
    {"s_sext_i32_i8", [](i32 a) { return extract_bits(a, 0, 8); }},
    {"s_sext_i32_i16", [](i32 a) { return extract_bits(a, 0, 16); }},
    {"s_pack_ll_b32_b16", [](u32 a, u32 b) { return (a & 0xffff) | b << 16; }},
    {"s_pack_lh_b32_b16", [](u32 a, u32 b) { return (a & 0xffff) | (b & 0xffff0000); }},
    {"s_pack_hh_b32_b16", [](u32 a, u32 b) { return a >> 16 | (b & 0xffff0000); }},
};

}  // namespace

void add_scalar(Table& table) {
  const Operation form{.decode = decode_scalar, .run = run_scalar};
  table.add(scalar_rows, form);
  table.add(scalar_bit_rows<u32>, form, "32");
  table.add(scalar_bit_rows<u64>, form, "64");
  table.add(logic_rows<u32>, form, "b32");
  table.add(logic_rows<u64>, form, "b64");
  table.add(logic_rows<u64>, {.decode = decode_save_exec, .run = run_save_exec}, "saveexec_b64");
}
