// Where in the host's memory each lane of a memory instruction reads or writes.
#pragma once

#include <array>

#include "isa/instruction.h"

enum class Space : u8 {
  // Global, shared or scratch, by the address's upper half.
  Flat,
  Global,
  Shared,
  Scratch,
  // Scratch, as gfx90a reaches it: through a buffer descriptor.
  Buffer,
};

// What a memory instruction moves, and where. It is kept as an operation's variant.
struct Access {
  Space space = Space::Flat;
  u8 size = 4;
  bool is_signed = false;
  // A store takes its value from this bit of the register up.
  u8 shift = 0;
};

inline Access access_of(const Instruction& instruction) {
  return std::bit_cast<Access>(instruction.operation->variant);
}

// A memory instruction's sources are the lane's address, the data, and then either a scalar part of the
// address or, in shared memory, more data.
constexpr int address_source = 0;
constexpr int data_source = 1;
constexpr int base_source = 2;
constexpr int second_data_source = 2;

// Takes what follows the lane's address and the data.
void decode_rest_of_address(Instruction& instruction, Syntax& syntax);

using Places = std::array<u8*, lane_count>;

// For each active lane. A bad address is a fault. Returns whether any place is outside scratch.
bool locate(Wave& wave, const Instruction& instruction, i64 offset, Places& places);

u8* locate_global(Wave& wave, const Instruction& instruction, u64 address, u64 size);
