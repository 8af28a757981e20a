// Comparisons, scalar and vector. A formula finds how two values relate, and each instruction holds for some
// of the four relations.
#include <cmath>

#include "isa/modifiers.h"
#include "isa/scalar.h"
#include "isa/table.h"

namespace {

enum Relation : u8 { less = 1, equal = 2, greater = 4, unordered = 8 };

struct Predicate {
  const char* name;
  u32 holds_for;
};

constexpr Predicate predicates[] = {
    {"lt", less},
    {"eq", equal},
    {"le", less | equal},
    {"gt", greater},
    {"lg", less | greater},
    {"ne", less | greater},
    {"ge", greater | equal},
    {"o", less | equal | greater},
    {"u", unordered},
    {"nge", unordered | less},
    {"nlg", unordered | equal},
    {"ngt", unordered | less | equal},
    {"nle", unordered | greater},
    {"neq", unordered | less | greater},
    {"nlt", unordered | greater | equal},
};

template <class T>
u32 relate(T a, T b) {
  if (a == b) return equal;
  if (a < b) return less;
  return a > b ? greater : unordered;
}

// The bit of a value's class in the mask of v_cmp_class: two kinds of NaN, then from -infinity to infinity.
template <class T, class Bits, int mantissa_bits>
u32 class_bit(T value) {
  const auto bits = std::bit_cast<Bits>(value);
  const Bits size = static_cast<Bits>(bits << 1) >> 1;
  if (std::isnan(double{value})) return 1U << (bits >> (mantissa_bits - 1) & 1);
  int from_zero = size >> mantissa_bits == 0 ? 1 : 2;
  if (size == 0) from_zero = 0;
  if (std::isinf(double{value})) from_zero = 3;
  return 1U << (size == bits ? 6 + from_zero : 5 - from_zero);
}

u32 true_if(bool condition) { return condition ? equal : less; }

void run_vector_comparison(Wave& wave, const Instruction& instruction) {
  Results results;
  u64 mask = 0;
  for (const int lane : LanesOf(compute_vector(wave, instruction, instruction.sources, results))) {
    mask |= u64{(results.low[lane] & instruction.operation->variant) != 0} << lane;
  }
  set_scalar(wave, instruction.destination, mask);
}

void run_scalar_comparison(Wave& wave, const Instruction& instruction) {
  wave.scc = (compute_scalar(wave, instruction).value & instruction.operation->variant) != 0;
}

template <class T>
void add_comparisons_of(Table& table, const std::string& type) {
  constexpr Formula formula = Row("", [](T a, T b) { return relate(a, b); }).formula;
  for (const auto [name, holds_for] : predicates) {
    const std::string ending = name + ("_" + type);
    Operation operation{
        .decode = decode_vector, .run = run_vector_comparison, .formula = formula, .variant = holds_for};
    table.add("v_cmp_" + ending, operation);
    operation.decode = decode_sources;
    operation.run = run_scalar_comparison;
    table.add("s_cmp_" + ending, operation);
    operation.traits = std::is_signed_v<T> ? signed_constant : 0;
    table.add("s_cmpk_" + ending, operation);
  }
}

constexpr Row class_rows[] = {
    {"v_cmp_class_f16", [](f16 a, u32 classes) { return true_if(class_bit<f16, u16, 10>(a) & classes); }},
    {"v_cmp_class_f32", [](float a, u32 classes) { return true_if(class_bit<float, u32, 23>(a) & classes); }},
    {"v_cmp_class_f64", [](double a, u32 classes) { return true_if(class_bit<double, u64, 52>(a) & classes); }},
};

constexpr Row bit_test_rows[] = {
    {"s_bitcmp0_b32", [](u32 a, u32 bit) { return true_if(!has_lane(a, bit & 31)); }},
    {"s_bitcmp1_b32", [](u32 a, u32 bit) { return true_if(has_lane(a, bit & 31)); }},
    {"s_bitcmp0_b64", [](u64 a, u32 bit) { return true_if(!has_lane(a, bit & 63)); }},
    {"s_bitcmp1_b64", [](u64 a, u32 bit) { return true_if(has_lane(a, bit & 63)); }},
};

}  // namespace

void add_comparisons(Table& table) {
  add_comparisons_of<i16>(table, "i16");
  add_comparisons_of<u16>(table, "u16");
  add_comparisons_of<i32>(table, "i32");
  add_comparisons_of<u32>(table, "u32");
  add_comparisons_of<i64>(table, "i64");
  add_comparisons_of<u64>(table, "u64");
  add_comparisons_of<f16>(table, "f16");
  add_comparisons_of<float>(table, "f32");
  add_comparisons_of<double>(table, "f64");
  table.add(class_rows, {.decode = decode_vector, .run = run_vector_comparison, .variant = equal});
  table.add(bit_test_rows, {.decode = decode_sources, .run = run_scalar_comparison, .variant = equal});
}
