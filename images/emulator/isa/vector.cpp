#include "isa/vector.h"

#include <algorithm>
#include <numeric>

#include "isa/bits.h"

namespace {

// Room for a source that is not a plain vector register.
struct Spare {
  Register low;
  Register high;
};

// With s_set_gpr_idx_on, m0 is added to the numbers of some vector registers.
Operand indexed(const Wave& wave, Operand operand, int position) {
  if (operand.kind == Operand::Kind::Vector && (wave.indexed_operands >> position & 1)) {
    operand.index = (operand.index + wave.scalar[m0]) % first_accumulator;
  }
  return operand;
}

u64 modified(u64 value, const Operand& operand, Type type) {
  if (!operand.field.is_whole()) {
    const auto [shift, bits] = operand.field;
    value = operand.sign_extend ? extract_bits(static_cast<i32>(value), shift, bits)
                                : extract_bits(static_cast<u32>(value), shift, bits);
  }
  if (operand.from_half) value = std::bit_cast<u32>(static_cast<float>(std::bit_cast<f16>(static_cast<u16>(value))));
  const u64 sign = u64{1} << (bits_of(type) - 1);
  if (operand.absolute) value &= ~sign;
  if (operand.negate) value ^= sign;
  return value;
}

Column column_of(const Wave& wave, const Operand& operand, Type type, Spare& spare) {
  if (operand.kind == Operand::Kind::Vector && !operand.is_modified()) {
    return {.low = wave.vector[operand.index].data(), .high = wave.vector[operand.index + operand.width - 1].data()};
  }
  if (type == Type::Lane) {
    std::iota(spare.low.begin(), spare.low.end(), 0);
  } else if (type == Type::Bit) {
    const u64 mask = value_of(wave, operand);
    for (int lane = 0; lane < lane_count; lane++) spare.low[lane] = has_lane(mask, lane);
  } else if (operand.kind == Operand::Kind::Vector) {
    for (int lane = 0; lane < lane_count; lane++) {
      const u64 value = modified(value_of(wave, operand, lane), operand, type);
      spare.low[lane] = static_cast<u32>(value);
      spare.high[lane] = value >> 32;
    }
  } else {
    const u64 value = modified(value_of(wave, operand), operand, type);
    spare.low.fill(static_cast<u32>(value));
    if (bits_of(type) == 64) spare.high.fill(value >> 32);
  }
  return {.low = spare.low.data(), .high = spare.high.data()};
}

// Moves a source between lanes. Returns the lanes that still take their result.
u64 apply_shuffle(const Shuffle& shuffle, u64 active, Column& column, Spare& spare) {
  u64 lanes = active & shuffle.enabled;
  for (int lane = 0; lane < lane_count; lane++) {
    const int from = shuffle.from[lane];
    const bool is_there = from >= 0 && has_lane(active, from);
    spare.low[lane] = is_there ? column.low[from] : 0;
    spare.high[lane] = is_there ? column.high[from] : 0;
    if (!is_there && !shuffle.reads_zero) lanes &= ~(u64{1} << lane);
  }
  column = {.low = spare.low.data(), .high = spare.high.data()};
  return lanes;
}

template <class T>
void clamp_to_unit(Results& results, u64 lanes) {
  const Column column{.low = results.low.data(), .high = results.high.data()};
  for (const int lane : LanesOf(lanes)) {
    const T value = lanewise::get<T>(column, lane);
    // NaN becomes 0.
    lanewise::put(results, lane, value > 0 ? std::min(value, T{1}) : T{0});
  }
}

void write_lanes(Register& target, const Register& values, u64 lanes) {
  if (lanes == ~u64{0}) {
    target = values;
    return;
  }
  for (const int lane : LanesOf(lanes)) target[lane] = values[lane];
}

}  // namespace

u64 compute_vector(const Wave& wave, const Instruction& instruction, const std::array<Operand, most_sources>& sources,
                   Results& results) {
  u64 lanes = wave.active();
  if (lanes == 0) return 0;
  const Formula& formula = instruction.operation->formula;
  std::array<Spare, most_sources + 1> spares;
  Columns columns;
  for (int index = 0; index < formula.source_count; index++) {
    columns[index] = column_of(wave, indexed(wave, sources[index], index), formula.sources[index], spares[index]);
  }
  if (instruction.shuffle) lanes = apply_shuffle(*instruction.shuffle, lanes, columns[0], spares.back());
  formula.compute(columns, results, std::countr_zero(lanes), lane_count - std::countl_zero(lanes));
  if (instruction.clamp) {
    if (formula.result == Type::Half) clamp_to_unit<f16>(results, lanes);
    if (formula.result == Type::Float) clamp_to_unit<float>(results, lanes);
    if (formula.result == Type::Double) clamp_to_unit<double>(results, lanes);
  }
  return lanes;
}

void write_vector(Wave& wave, const Operand& destination, const Instruction& instruction, Results& results, u64 lanes) {
  Register& target = wave.vector[destination.index];
  const Field field = destination.field;
  if (!field.is_whole()) {
    for (const int lane : LanesOf(lanes)) {
      u32& value = results.low[lane];
      if (destination.sign_extend) {
        value = static_cast<u32>(extract_bits(static_cast<i32>(value), 0, field.bits)) << field.shift;
      } else {
        value = value << field.shift & field.mask();
      }
      if (instruction.keeps_other_bits) value |= target[lane] & ~field.mask();
    }
  }
  write_lanes(target, results.low, lanes);
  if (destination.width > 1) write_lanes(wave.vector[destination.index + 1], results.high, lanes);
}

void run_vector(Wave& wave, const Instruction& instruction) {
  Results results;
  const u64 lanes = compute_vector(wave, instruction, instruction.sources, results);
  write_vector(wave, indexed(wave, instruction.destination, most_sources), instruction, results, lanes);
  if (instruction.operation->formula.is_flagged) {
    u64 flags = 0;
    for (const int lane : LanesOf(lanes)) flags |= u64{results.flag[lane]} << lane;
    set_scalar(wave, instruction.flags, flags);
  }
}
