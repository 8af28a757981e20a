// From a kernel's bytes to instructions, through the stack's own disassembler.
#pragma once

#include "isa/instruction.h"

// Each instruction is decoded once, just before it first runs, and is kept for good.
const Instruction* instruction_at(u64 address, const Kernel& kernel);
