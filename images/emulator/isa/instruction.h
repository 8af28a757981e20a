// An instruction, decoded: what it does, and to which operands.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>

#include "isa/formula.h"
#include "isa/wave.h"

// Some bits of a 32-bit register.
struct Field {
  u8 shift = 0;
  u8 bits = 32;

  [[nodiscard]] bool is_whole() const { return bits == 32; }
  [[nodiscard]] u32 mask() const { return ((u64{1} << bits) - 1) << shift; }
};

constexpr Field low_half{.shift = 0, .bits = 16};
constexpr Field high_half{.shift = 16, .bits = 16};

struct Operand {
  enum class Kind : u8 { Absent, Scalar, Vector, Constant };

  Kind kind = Kind::Absent;
  // The first register, and how many there are.
  u32 index = 0;
  u32 width = 1;
  u64 constant = 0;

  // The modifiers of a source, in the order in which they apply. A destination has the first two.
  Field field;
  bool sign_extend = false;
  bool from_half = false;
  bool absolute = false;
  bool negate = false;

  [[nodiscard]] bool is_modified() const { return !field.is_whole() || from_half || absolute || negate; }
};

// For DPP, the lane that each lane takes its first source from.
struct Shuffle {
  // Negative where there is none.
  std::array<int, lane_count> from{};
  u64 enabled = 0;
  // A lane that has none to take from reads 0. Otherwise it is left as it was.
  bool reads_zero = false;
};

struct Syntax;

// What a mnemonic stands for.
struct Operation {
  // Takes the operands and modifiers that it knows from the syntax.
  void (*decode)(Instruction& instruction, Syntax& syntax) = nullptr;
  void (*run)(Wave& wave, const Instruction& instruction) = nullptr;
  Formula formula{};
  int traits = 0;
  // For a comparison, the relations for which it holds. For memory, an `Access`.
  u32 variant = 0;
};

struct Instruction {
  const Operation* operation = nullptr;

  Operand destination;
  // The lane mask that gets a flagged result's flags.
  Operand flags;
  std::array<Operand, most_sources> sources;
  // For a packed instruction, the sources of the upper half.
  std::array<Operand, most_sources> upper_sources;
  bool keeps_other_bits = false;
  bool clamp = false;
  std::unique_ptr<Shuffle> shuffle;

  // The descriptor that a buffer instruction goes through.
  Operand buffer;
  std::array<i64, 2> offsets{};
  bool bypasses_caches = false;

  u64 address = 0;
  u64 size = 0;
  std::string text;
  // Decoded when they are first needed.
  mutable std::atomic<const Instruction*> following = nullptr;
  mutable std::atomic<const Instruction*> branch_target = nullptr;
};

// An operand's value in one lane, with no modifier.
inline u64 value_of(const Wave& wave, const Operand& operand, int lane = 0) {
  switch (operand.kind) {
    case Operand::Kind::Scalar: return operand.width > 1 ? wave.pair(operand.index) : wave.scalar[operand.index];
    case Operand::Kind::Vector: {
      const u64 high = operand.width > 1 ? wave.vector[operand.index + 1][lane] : 0;
      return wave.vector[operand.index][lane] | high << 32;
    }
    default: return operand.constant;
  }
}

inline void set_scalar(Wave& wave, const Operand& operand, u64 value) {
  wave.scalar[operand.index] = static_cast<u32>(value);
  if (operand.width > 1) wave.scalar[operand.index + 1] = value >> 32;
}
