// Packed instructions, which compute two halves at once, and those that mix halves with floats.
#include <cmath>

#include "isa/modifiers.h"
#include "isa/scalar.h"
#include "isa/syntax.h"
#include "isa/table.h"

namespace {

// One half of a source: 16 bits of its register, or one register of its pair.
Operand half_of(Operand source, bool is_narrow, bool upper, bool negate) {
  if (is_narrow) {
    source.field = upper ? high_half : low_half;
  } else if (upper) {
    source.index++;
    source.constant >>= 32;
  }
  source.width = 1;
  source.negate = negate;
  return source;
}

void decode_packed(Instruction& instruction, Syntax& syntax) {
  const Formula& formula = instruction.operation->formula;
  instruction.destination = syntax.take_operand();
  decode_sources(instruction, syntax);
  const u32 lower_takes = syntax.take_bits("op_sel", 0);
  const u32 upper_takes = syntax.take_bits("op_sel_hi", ~0U);
  const u32 lower_negates = syntax.take_bits("neg_lo", 0);
  const u32 upper_negates = syntax.take_bits("neg_hi", 0);
  const bool is_narrow = bits_of(formula.result) == 16;
  for (int index = 0; index < formula.source_count; index++) {
    const Operand whole = instruction.sources[index];
    instruction.sources[index] =
        half_of(whole, is_narrow, has_lane(lower_takes, index), has_lane(lower_negates, index));
    instruction.upper_sources[index] =
        half_of(whole, is_narrow, has_lane(upper_takes, index), has_lane(upper_negates, index));
  }
  if (is_floating(formula.result)) instruction.clamp = syntax.take_flag("clamp");
}

void run_packed(Wave& wave, const Instruction& instruction) {
  Results lower;
  Results upper;
  const u64 lanes = compute_vector(wave, instruction, instruction.sources, lower);
  compute_vector(wave, instruction, instruction.upper_sources, upper);
  const bool is_narrow = bits_of(instruction.operation->formula.result) == 16;
  for (const int lane : LanesOf(lanes)) {
    if (is_narrow) lower.low[lane] |= upper.low[lane] << 16;
    lower.high[lane] = upper.low[lane];
  }
  write_vector(wave, instruction.destination, instruction, lower, lanes);
}

// The lower half comes from the first source and the upper from the second, both as `op_sel` says.
void decode_packed_move(Instruction& instruction, Syntax& syntax) {
  instruction.destination = syntax.take_operand();
  const u32 takes = syntax.take_bits("op_sel", 0);
  syntax.take("op_sel_hi");
  instruction.sources[0] = half_of(syntax.take_operand(), false, has_lane(takes, 0), false);
  instruction.upper_sources[0] = half_of(syntax.take_operand(), false, has_lane(takes, 1), false);
}

// Here `op_sel_hi` says which sources are 16-bit floats, and `op_sel` in which half they lie.
void decode_mixed(Instruction& instruction, Syntax& syntax) {
  const u32 are_halves = syntax.take_bits("op_sel_hi", 0);
  const u32 are_upper = syntax.take_bits("op_sel", 0);
  instruction.destination = syntax.take_operand();
  for (int index = 0; index < most_sources; index++) {
    Operand& source = instruction.sources[index];
    source = syntax.take_operand(has_lane(are_halves, index) ? Type::Half : Type::Float);
    source.from_half = has_lane(are_halves, index);
    if (source.from_half) source.field = has_lane(are_upper, index) ? high_half : low_half;
  }
  if (instruction.operation->traits & keeps_other_half) {
    instruction.destination.field = syntax.mnemonic == "v_fma_mixhi_f16" ? high_half : low_half;
    instruction.keeps_other_bits = true;
  }
  instruction.clamp = syntax.take_flag("clamp");
}

constexpr Row mixed_rows[] = {
    {"v_fma_mix_f32", [](float a, float b, float c) { return std::fma(a, b, c); }},
    {"v_fma_mixlo_f16 v_fma_mixhi_f16", [](float a, float b, float c) { return static_cast<f16>(std::fma(a, b, c)); },
     keeps_other_half},
};

}  // namespace

void add_packed(Table& table) {
  // `v_pk_NAME` does to each half what `v_NAME` does.
  for (const std::string name :
       {"add_f16",     "mul_f16",       "fma_f16",       "min_f16",       "max_f16",      "add_f32",     "mul_f32",
        "fma_f32",     "add_u16",       "sub_u16",       "add_i16",       "sub_i16",      "mul_lo_u16",  "mad_u16",
        "mad_i16",     "min_u16",       "max_u16",       "min_i16",       "max_i16",      "lshlrev_b16", "lshrrev_b16",
        "ashrrev_i16", "add_u16:clamp", "sub_u16:clamp", "add_i16:clamp", "sub_i16:clamp"}) {
    table.add("v_pk_" + name,
              {.decode = decode_packed, .run = run_packed, .formula = table.find("v_" + name)->formula});
  }
  table.add("v_pk_mov_b32",
            {.decode = decode_packed_move, .run = run_packed, .formula = table.find("v_mov_b32")->formula});
  table.add(mixed_rows, {.decode = decode_mixed, .run = run_vector});
}
