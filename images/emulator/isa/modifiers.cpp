#include "isa/modifiers.h"

#include "isa/scalar.h"
#include "isa/syntax.h"

namespace {

// SDWA's `DWORD`, `WORD_1` or `BYTE_2`.
Field field_named(const std::string& name) {
  if (name == "DWORD") return {};
  const u8 bits = name.starts_with("WORD") ? 16 : 8;
  return {.shift = static_cast<u8>(bits * (name.back() - '0')), .bits = bits};
}

void decode_sdwa(Instruction& instruction, Syntax& syntax) {
  if (const auto name = syntax.take("src0_sel")) instruction.sources[0].field = field_named(*name);
  if (const auto name = syntax.take("src1_sel")) instruction.sources[1].field = field_named(*name);
  if (const auto name = syntax.take("dst_sel")) instruction.destination.field = field_named(*name);
  if (const auto rest = syntax.take("dst_unused")) {
    instruction.keeps_other_bits = rest == "UNUSED_PRESERVE";
    instruction.destination.sign_extend = rest == "UNUSED_SEXT";
  }
}

// `op_sel` has a bit for the upper half of each source, and then one for the destination's.
void decode_halves(Instruction& instruction, Syntax& syntax) {
  const Operation& operation = *instruction.operation;
  const u32 upper = syntax.take_bits("op_sel", 0);
  const int count = operation.formula.source_count;
  for (int index = 0; index < count; index++) {
    if (!has_lane(upper, index)) continue;
    if (bits_of(operation.formula.sources[index]) != 16) syntax.refuse();
    instruction.sources[index].field = high_half;
  }
  const bool writes_upper = upper >> count != 0;
  if (operation.traits & keeps_other_half) {
    instruction.destination.field = writes_upper ? high_half : low_half;
    instruction.keeps_other_bits = true;
  } else if (writes_upper) {
    syntax.refuse();
  }
}

// The lane that a DPP control has `lane` read, or -1. A row is 16 lanes.
int dpp_source(const std::string& control, const std::string& value, int lane) {
  const int row = lane & ~15;
  const int place = lane & 15;
  if (control == "quad_perm") return (lane & ~3) + value[2 * (lane & 3) + 1] - '0';
  if (control == "row_mirror") return lane ^ 15;
  if (control == "row_half_mirror") return lane ^ 7;
  const int count = std::stoi(value);
  if (control == "row_shl") return place + count < 16 ? lane + count : -1;
  if (control == "row_shr") return place >= count ? lane - count : -1;
  if (control == "row_ror") return row + ((place - count) & 15);
  if (control == "row_newbcast") return row + count;
  if (control == "wave_shl") return lane < 63 ? lane + 1 : -1;
  if (control == "wave_shr") return lane - 1;
  if (control == "wave_rol") return (lane + 1) & 63;
  if (control == "wave_ror") return (lane - 1) & 63;
  // row_bcast gives a row's last lane to the next row, or lane 31 to the upper half.
  if (count == 15) return row - 1;
  return lane >= 32 ? 31 : -1;
}

void decode_dpp(Instruction& instruction, Syntax& syntax) {
  for (const char* control : {"quad_perm", "row_mirror", "row_half_mirror", "row_shl", "row_shr", "row_ror",
                              "row_newbcast", "wave_shl", "wave_shr", "wave_rol", "wave_ror", "row_bcast"}) {
    const std::optional<std::string> value = syntax.take(control);
    if (!value) continue;
    const u64 rows = syntax.take_number("row_mask");
    const u64 banks = syntax.take_number("bank_mask");
    instruction.shuffle = std::make_unique<Shuffle>();
    instruction.shuffle->reads_zero = syntax.take_flag("bound_ctrl");
    for (int lane = 0; lane < lane_count; lane++) {
      instruction.shuffle->from[lane] = dpp_source(control, *value, lane);
      if (has_lane(rows, lane / 16) && has_lane(banks, lane / 4 % 4)) instruction.shuffle->enabled |= u64{1} << lane;
    }
  }
}

}  // namespace

void decode_vector(Instruction& instruction, Syntax& syntax) {
  const Formula& formula = instruction.operation->formula;
  instruction.destination = syntax.take_operand();
  if (formula.is_flagged) instruction.flags = syntax.take_operand();
  decode_sources(instruction, syntax);
  decode_halves(instruction, syntax);
  decode_sdwa(instruction, syntax);
  decode_dpp(instruction, syntax);
  // An integer instruction that clamps has a row of its own.
  if (is_floating(formula.result)) instruction.clamp = syntax.take_flag("clamp");
}
