// How a formula runs on the vector registers, in each active lane.
#pragma once

#include "isa/instruction.h"

// Computes the formula from these sources. Returns the lanes that take their result.
u64 compute_vector(const Wave& wave, const Instruction& instruction, const std::array<Operand, most_sources>& sources,
                   Results& results);

void write_vector(Wave& wave, const Operand& destination, const Instruction& instruction, Results& results, u64 lanes);

void run_vector(Wave& wave, const Instruction& instruction);
