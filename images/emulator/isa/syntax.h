// An instruction as the disassembler prints it, taken apart.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "isa/instruction.h"

// Decoding takes what it knows. If anything is left, the emulator lacks the instruction.
struct Syntax {
  explicit Syntax(const std::string& text);

  Operand take_operand(Type type = Type::Integer32);
  // The value of `name:value`. That of a bare `name` is empty.
  std::optional<std::string> take(const std::string& name);
  bool take_flag(const std::string& name);
  i64 take_number(const std::string& name);
  // `name:[0,1]`, with a bit for each item.
  u32 take_bits(const std::string& name, u32 otherwise);

  [[noreturn]] void refuse() const;

  std::string text;
  // Without the suffix that names its encoding.
  std::string mnemonic;
  std::vector<std::string> operands;
  std::map<std::string, std::string> modifiers;
};
