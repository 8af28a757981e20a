// Instructions that move values between lanes, or between a lane and a scalar register.
#include <utility>

#include "isa/syntax.h"
#include "isa/table.h"

namespace {

void decode_listed(Instruction& instruction, Syntax& syntax) {
  instruction.destination = syntax.take_operand();
  for (Operand& source : instruction.sources) {
    if (!syntax.operands.empty()) source = syntax.take_operand();
  }
  instruction.offsets[0] = syntax.take_number("offset");
}

int chosen_lane(const Wave& wave, const Instruction& instruction) {
  return static_cast<int>(value_of(wave, instruction.sources[1]) % lane_count);
}

void read_lane(Wave& wave, const Instruction& instruction) {
  set_scalar(wave, instruction.destination, value_of(wave, instruction.sources[0], chosen_lane(wave, instruction)));
}

void read_first_lane(Wave& wave, const Instruction& instruction) {
  const int first = std::countr_zero(wave.active()) % lane_count;
  set_scalar(wave, instruction.destination, value_of(wave, instruction.sources[0], first));
}

void write_lane(Wave& wave, const Instruction& instruction) {
  wave.vector[instruction.destination.index][chosen_lane(wave, instruction)] = value_of(wave, instruction.sources[0]);
}

void swap_registers(Wave& wave, const Instruction& instruction) {
  Register& one = wave.vector[instruction.destination.index];
  Register& other = wave.vector[instruction.sources[0].index];
  for (const int lane : LanesOf(wave.active())) std::swap(one[lane], other[lane]);
}

void write_active(Wave& wave, const Instruction& instruction, const Register& values) {
  for (const int lane : LanesOf(wave.active())) wave.vector[instruction.destination.index][lane] = values[lane];
}

// The permutes name a lane by its address in bytes.
u32 addressed_lane(const Wave& wave, const Instruction& instruction, int lane) {
  return (value_of(wave, instruction.sources[0], lane) + instruction.offsets[0]) / 4 % lane_count;
}

// A lane that is not active gives 0.
u32 value_in(const Wave& wave, const Operand& source, u32 lane) {
  return has_lane(wave.active(), lane) ? wave.vector[source.index][lane] : 0;
}

void pull(Wave& wave, const Instruction& instruction) {
  Register values{};
  for (const int lane : LanesOf(wave.active())) {
    values[lane] = value_in(wave, instruction.sources[1], addressed_lane(wave, instruction, lane));
  }
  write_active(wave, instruction, values);
}

void push(Wave& wave, const Instruction& instruction) {
  Register values{};
  for (const int lane : LanesOf(wave.active())) {
    values[addressed_lane(wave, instruction, lane)] = value_in(wave, instruction.sources[1], lane);
  }
  write_active(wave, instruction, values);
}

// The disassembler spells the pattern in several ways. It is the first 16 bits of the instruction.
void decode_swizzle(Instruction& instruction, Syntax& syntax) {
  syntax.take("offset");
  decode_listed(instruction, syntax);
  instruction.offsets[0] = read_at<u16>(reinterpret_cast<const void*>(instruction.address));
  // The patterns from here up rotate, or serve an FFT.
  if (instruction.offsets[0] >= 0xc000) syntax.refuse();
}

void swizzle(Wave& wave, const Instruction& instruction) {
  const auto pattern = static_cast<u32>(instruction.offsets[0]);
  Register values{};
  for (const u32 lane : LanesOf(wave.active())) {
    const u32 in_quad = (lane & ~3U) | (pattern >> (2 * (lane & 3)) & 3);
    const u32 by_masks = (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
    values[lane] = value_in(wave, instruction.sources[0], pattern & 0x8000 ? in_quad : by_masks);
  }
  write_active(wave, instruction, values);
}

}  // namespace

void add_cross_lane(Table& table) {
  table.add("v_readlane_b32", {.decode = decode_listed, .run = read_lane});
  table.add("v_readfirstlane_b32", {.decode = decode_listed, .run = read_first_lane});
  table.add("v_writelane_b32", {.decode = decode_listed, .run = write_lane});
  table.add("v_swap_b32", {.decode = decode_listed, .run = swap_registers});
  table.add("ds_bpermute_b32", {.decode = decode_listed, .run = pull});
  table.add("ds_permute_b32", {.decode = decode_listed, .run = push});
  table.add("ds_swizzle_b32", {.decode = decode_swizzle, .run = swizzle});
}
