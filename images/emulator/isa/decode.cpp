#include "isa/decode.h"

#include <amd_comgr/amd_comgr.h>

#include <map>
#include <mutex>
#include <unordered_map>

#include "isa/syntax.h"
#include "isa/table.h"
#include "runtime/stop.h"

namespace {

Table table_for(const std::string& target) {
  Table table;
  add_control(table);
  add_scalar(table);
  add_integer(table);
  add_floating(table);
  add_conversions(table);
  if (target == "gfx950") add_gfx950_conversions(table);
  add_truth_tables(table);
  add_comparisons(table);
  add_packed(table);
  add_cross_lane(table);
  add_loads_and_stores(table);
  add_atomics(table);
  return table;
}

amd_comgr_disassembly_info_t make_disassembler(const std::string& target) {
  const auto read = [](u64 from, char* to, u64 size, void* /*instruction*/) {
    std::memcpy(to, reinterpret_cast<const void*>(from), size);
    return size;
  };
  const auto print = [](const char* text, void* instruction) {
    static_cast<Instruction*>(instruction)->text = text + std::strspn(text, " \t");
  };
  const auto annotate = [](u64 /*address*/, void* /*instruction*/) {};
  const std::string isa = "amdgcn-amd-amdhsa--" + target;
  amd_comgr_disassembly_info_t disassembler;
  if (amd_comgr_create_disassembly_info(isa.c_str(), read, print, annotate, &disassembler) !=
      AMD_COMGR_STATUS_SUCCESS) {
    lacks("a disassembler for " + target + ": the image's comgr has none");
  }
  return disassembler;
}

class Decoder {
 public:
  const Instruction* at(u64 address, const Kernel& kernel) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = instructions_.try_emplace(address);
    if (is_new) {
      disassemble(address, kernel, entry->second);
      if (!tables_.contains(kernel.target)) tables_[kernel.target] = table_for(kernel.target);
      decode(entry->second, tables_[kernel.target]);
    }
    return &entry->second;
  }

 private:
  void disassemble(u64 address, const Kernel& kernel, Instruction& instruction) {
    if (!memory::mapped_pages(address).holds(address, 8)) {
      gpu_fault("Memory access fault by GPU: " + kernel.name + " jumped out of its code");
    }
    if (!disassemblers_.contains(kernel.target)) disassemblers_[kernel.target] = make_disassembler(kernel.target);
    instruction.address = address;
    if (amd_comgr_disassemble_instruction(disassemblers_[kernel.target], address, &instruction, &instruction.size) !=
        AMD_COMGR_STATUS_SUCCESS) {
      lacks("an instruction of " + kernel.name + " that the image's comgr cannot disassemble");
    }
  }

  static void decode(Instruction& instruction, const Table& table) {
    Syntax syntax(instruction.text);
    const Operation* clamped = table.find(syntax.mnemonic + ":clamp");
    instruction.operation = clamped && syntax.take_flag("clamp") ? clamped : table.find(syntax.mnemonic);
    if (!instruction.operation) syntax.refuse();
    instruction.operation->decode(instruction, syntax);
    if (!syntax.operands.empty() || !syntax.modifiers.empty()) syntax.refuse();
  }

  std::mutex mutex_;
  std::map<std::string, Table> tables_;
  std::map<std::string, amd_comgr_disassembly_info_t> disassemblers_;
  std::unordered_map<u64, Instruction> instructions_;
};

}  // namespace

const Instruction* instruction_at(u64 address, const Kernel& kernel) {
  // Never destroyed, for kernels may still be running as the process exits.
  static auto* const decoder = new Decoder;
  return decoder->at(address, kernel);
}
