// How a formula runs on the scalar registers, once for the whole wave.
#pragma once

#include "isa/instruction.h"

// Takes the sources that the instruction lists, and adds those that its traits imply.
void decode_sources(Instruction& instruction, Syntax& syntax);

struct ScalarResult {
  u64 value;
  bool flag;
};

ScalarResult compute_once(const Formula& formula, const std::array<u64, most_sources>& sources);
ScalarResult compute_scalar(const Wave& wave, const Instruction& instruction);
