#include "isa/table.h"

void Table::add(const std::string& names, const Operation& operation) {
  for (size_t start = 0; start < names.size();) {
    const size_t end = std::min(names.find(' ', start), names.size());
    operations_[names.substr(start, end - start)] = operation;
    start = end + 1;
  }
}

void Table::add(std::span<const Row> rows, const Operation& form, const std::string& type) {
  for (const Row& row : rows) {
    std::string names = row.names;
    for (size_t mark = names.find('#'); mark != std::string::npos; mark = names.find('#')) {
      names.replace(mark, 1, type);
    }
    Operation operation = form;
    operation.formula = row.formula;
    operation.traits = row.traits;
    add(names, operation);
  }
}

const Operation* Table::find(const std::string& name) const {
  const auto found = operations_.find(name);
  return found == operations_.end() ? nullptr : &found->second;
}
