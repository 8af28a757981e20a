// gfx950's v_bitop3, which computes any bitwise function of three sources from its truth table.
#include "isa/modifiers.h"
#include "isa/syntax.h"
#include "isa/table.h"

namespace {

void decode_truth_table(Instruction& instruction, Syntax& syntax) {
  instruction.offsets[0] = syntax.take_number("bitop3");
  decode_vector(instruction, syntax);
}

// The three sources' bits, the first one highest, make the number of a row.
u32 look_up(u32 truth_table, u32 a, u32 b, u32 c) {
  u32 result = 0;
  for (u32 row = 0; row < 8; row++) {
    if (truth_table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

void run_truth_table(Wave& wave, const Instruction& instruction) {
  const auto [a, b, c] = instruction.sources;
  Results first;
  Results second;
  Results third;
  const u64 lanes = compute_vector(wave, instruction, {a, b, c}, first);
  compute_vector(wave, instruction, {b, c, a}, second);
  compute_vector(wave, instruction, {c, a, b}, third);
  for (const int lane : LanesOf(lanes)) {
    first.low[lane] = look_up(instruction.offsets[0], first.low[lane], second.low[lane], third.low[lane]);
  }
  write_vector(wave, instruction.destination, instruction, first, lanes);
}

// A formula cannot see the truth table. These only give the sources their types, and read the first.
constexpr Row truth_table_rows[] = {
    {"v_bitop3_b32", [](u32 a, u32 /*b*/, u32 /*c*/) { return a; }},
    {"v_bitop3_b16", [](u16 a, u16 /*b*/, u16 /*c*/) { return a; }, keeps_other_half},
};

}  // namespace

void add_truth_tables(Table& table) {
  table.add(truth_table_rows, {.decode = decode_truth_table, .run = run_truth_table});
}
