// The table of instructions. Each file that adds to it has one kind.
#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "isa/instruction.h"

class Table {
 public:
  // `names` are apart by spaces.
  void add(const std::string& names, const Operation& operation);
  // Adds rows that are decoded and run as `form` is. A `#` in their names stands for `type`.
  void add(std::span<const Row> rows, const Operation& form, const std::string& type = "");

  // Null if there is none.
  [[nodiscard]] const Operation* find(const std::string& name) const;

 private:
  std::unordered_map<std::string, Operation> operations_;
};

void add_control(Table& table);
void add_scalar(Table& table);
void add_integer(Table& table);
void add_floating(Table& table);
void add_conversions(Table& table);
// After the other conversions, some of which it replaces.
void add_gfx950_conversions(Table& table);
void add_truth_tables(Table& table);
void add_comparisons(Table& table);
// After the integer and floating instructions, whose formulas it takes.
void add_packed(Table& table);
void add_cross_lane(Table& table);
void add_loads_and_stores(Table& table);
void add_atomics(Table& table);
