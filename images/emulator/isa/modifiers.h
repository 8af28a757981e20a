// Decodes a vector instruction, with the modifiers that pick a part of a register or another lane.
#pragma once

#include "isa/vector.h"

void decode_vector(Instruction& instruction, Syntax& syntax);

// How most vector instructions are decoded and run.
constexpr Operation vector_form{.decode = decode_vector, .run = run_vector};
