// Atomic instructions. A formula gives the new value from the old one and the data.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "isa/address.h"
#include "isa/scalar.h"
#include "isa/syntax.h"
#include "isa/table.h"

namespace {

// One that returns the old value lists its destination first.
void decode_atomic(Instruction& instruction, Syntax& syntax) {
  const Space space = access_of(instruction).space;
  const bool has_two_values = instruction.operation->formula.source_count == 3;
  const bool has_third_source = space == Space::Global || (space == Space::Shared && has_two_values);
  if (syntax.operands.size() > (has_third_source ? 3U : 2U)) instruction.destination = syntax.take_operand();
  instruction.sources[address_source] = syntax.take_operand();
  instruction.sources[data_source] = syntax.take_operand();
  if (space == Space::Shared && has_two_values) instruction.sources[second_data_source] = syntax.take_operand();
  decode_rest_of_address(instruction, syntax);
}

// Returns the old value.
template <class T>
u64 change(Wave& wave, void* place, const Formula& formula, u64 first, u64 second) {
  const std::atomic_ref<T> value(*static_cast<T*>(place));
  T old = value.load();
  T changed = 0;
  do {
    changed = static_cast<T>(compute_once(formula, {old, first, second}).value);
  } while (!value.compare_exchange_weak(old, changed));
  wave.has_progressed |= changed != old;
  return old;
}

void run_atomic(Wave& wave, const Instruction& instruction) {
  const Formula& formula = instruction.operation->formula;
  const Access access = access_of(instruction);
  Operand first = instruction.sources[data_source];
  first.width = access.size / 4;
  // Outside shared memory, a second value lies in the registers after the first.
  Operand second = access.space == Space::Shared ? instruction.sources[second_data_source] : first;
  if (access.space != Space::Shared && formula.source_count == 3) second.index += first.width;

  Places places;
  locate(wave, instruction, instruction.offsets[0], places);
  const auto change_one = access.size == 4 ? change<u32> : change<u64>;
  const Operand& destination = instruction.destination;
  for (const int lane : LanesOf(wave.active())) {
    const u64 old = change_one(wave, places[lane], formula, value_of(wave, first, lane), value_of(wave, second, lane));
    if (destination.kind == Operand::Kind::Absent) continue;
    wave.vector[destination.index][lane] = static_cast<u32>(old);
    if (access.size == 8) wave.vector[destination.index + 1][lane] = old >> 32;
  }
}

// An atomic as flat and global instructions name it, and as those of shared memory do.
struct Atomic {
  Row row;
  const char* shared_name;
  // u, i, b or f, as in ds_add_u32.
  const char* shared_type;
};

template <class T, class Signed = std::make_signed_t<T>>
constexpr Atomic integer_atomics[] = {
    {{"swap", [](T /*old*/, T a) { return a; }}, "wrxchg", "b"},
    {{"cmpswap", [](T old, T a, T expected) { return old == expected ? a : old; }}, nullptr, nullptr},
    {{nullptr, [](T old, T expected, T a) { return old == expected ? a : old; }}, "cmpst", "b"},
    {{"add", [](T old, T a) { return old + a; }}, "add", "u"},
    {{"sub", [](T old, T a) { return old - a; }}, "sub", "u"},
    {{"inc", [](T old, T most) -> T { return old >= most ? 0 : old + 1; }}, "inc", "u"},
    {{"dec", [](T old, T most) -> T { return old == 0 || old > most ? most : old - 1; }}, "dec", "u"},
    {{"umin", [](T old, T a) { return std::min(old, a); }}, "min", "u"},
    {{"umax", [](T old, T a) { return std::max(old, a); }}, "max", "u"},
    {{"smin", [](Signed old, Signed a) { return std::min(old, a); }}, "min", "i"},
    {{"smax", [](Signed old, Signed a) { return std::max(old, a); }}, "max", "i"},
    {{"and", [](T old, T a) { return old & a; }}, "and", "b"},
    {{"or", [](T old, T a) { return old | a; }}, "or", "b"},
    {{"xor", [](T old, T a) { return old ^ a; }}, "xor", "b"},
};

template <class T>
constexpr Atomic floating_atomics[] = {
    {{"add", [](T old, T a) { return old + a; }}, "add", "f"},
    {{"min", [](T old, T a) { return std::fmin(old, a); }}, "min", "f"},
    {{"max", [](T old, T a) { return std::fmax(old, a); }}, "max", "f"},
};

using Halves = std::array<f16, 2>;

constexpr Atomic packed_atomics[] = {
    {{"pk_add", [](Halves old, Halves a) { return Halves{old[0] + a[0], old[1] + a[1]}; }}, nullptr, nullptr},
};

void add_each(Table& table, std::span<const Atomic> atomics, u8 size, const std::string& ending) {
  for (const auto& [row, shared_name, shared_type] : atomics) {
    const auto add = [&, formula = row.formula](const std::string& name, Space space) {
      const auto variant = std::bit_cast<u32>(Access{.space = space, .size = size});
      table.add(name, {.decode = decode_atomic, .run = run_atomic, .formula = formula, .variant = variant});
    };
    if (row.names) {
      add("flat_atomic_" + (row.names + ending), Space::Flat);
      add("global_atomic_" + (row.names + ending), Space::Global);
    }
    if (shared_name) {
      const std::string type = shared_type + std::to_string(8 * size);
      add("ds_" + (shared_name + ("_" + type)), Space::Shared);
      add("ds_" + (shared_name + ("_rtn_" + type)), Space::Shared);
    }
  }
}

}  // namespace

void add_atomics(Table& table) {
  add_each(table, integer_atomics<u32>, 4, "");
  add_each(table, integer_atomics<u64>, 8, "_x2");
  add_each(table, packed_atomics, 4, "_f16");
  add_each(table, floating_atomics<float>, 4, "_f32");
  add_each(table, floating_atomics<double>, 8, "_f64");
}
