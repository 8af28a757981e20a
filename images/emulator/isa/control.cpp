// Branches, calls, barriers, and the instructions that read or set a wave's state.
#include <atomic>
#include <chrono>

#include "isa/decode.h"
#include "isa/syntax.h"
#include "isa/table.h"
#include "runtime/stop.h"

namespace {

using Run = void (*)(Wave&, const Instruction&);

void ignore_operands(Instruction& /*instruction*/, Syntax& syntax) {
  syntax.operands.clear();
  syntax.modifiers.clear();
}

void decode_source(Instruction& instruction, Syntax& syntax) { instruction.sources[0] = syntax.take_operand(); }

void decode_destination(Instruction& instruction, Syntax& syntax) { instruction.destination = syntax.take_operand(); }

void decode_both(Instruction& instruction, Syntax& syntax) {
  decode_destination(instruction, syntax);
  decode_source(instruction, syntax);
}

void branch_if(bool condition, Wave& wave, const Instruction& instruction) {
  if (!condition) return;
  if (!instruction.branch_target) {
    const i64 words = static_cast<i16>(instruction.sources[0].constant);
    instruction.branch_target = instruction_at(instruction.address + 4 + 4 * words, *wave.kernel);
  }
  wave.jump = instruction.branch_target;
}

void add_branches(Table& table) {
  const auto add = [&](const char* name, Run run) { table.add(name, {.decode = decode_source, .run = run}); };
  using At = const Instruction&;
  add("s_branch", [](Wave& wave, At at) { branch_if(true, wave, at); });
  add("s_cbranch_scc0", [](Wave& wave, At at) { branch_if(!wave.scc, wave, at); });
  add("s_cbranch_scc1", [](Wave& wave, At at) { branch_if(wave.scc, wave, at); });
  add("s_cbranch_vccz", [](Wave& wave, At at) { branch_if(wave.pair(vcc) == 0, wave, at); });
  add("s_cbranch_vccnz", [](Wave& wave, At at) { branch_if(wave.pair(vcc) != 0, wave, at); });
  add("s_cbranch_execz", [](Wave& wave, At at) { branch_if(wave.active() == 0, wave, at); });
  add("s_cbranch_execnz", [](Wave& wave, At at) { branch_if(wave.active() != 0, wave, at); });
}

void get_address(Wave& wave, const Instruction& instruction) {
  set_scalar(wave, instruction.destination, instruction.address + instruction.size);
}

void jump(Wave& wave, const Instruction& instruction) {
  wave.jump = instruction_at(value_of(wave, instruction.sources[0]), *wave.kernel);
}

void call(Wave& wave, const Instruction& instruction) {
  jump(wave, instruction);
  get_address(wave, instruction);
}

void read_clock(Wave& wave, const Instruction& instruction) {
  using Ticks = std::chrono::duration<u64, std::ratio<1, i64{devices::clock_rate} * 1000>>;
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  set_scalar(wave, instruction.destination, std::chrono::duration_cast<Ticks>(now).count());
}

// Only the registers that say where a wave runs, which is always in the same place.
void decode_hardware_register(Instruction& instruction, Syntax& syntax) {
  decode_destination(instruction, syntax);
  std::erase_if(syntax.operands, [](const std::string& name) {
    return name.starts_with("hwreg(HW_REG_HW_ID") || name.starts_with("hwreg(HW_REG_XCC_ID");
  });
}

// `s_set_gpr_idx_on s4, gpr_idx(SRC0,DST)`
void decode_indexing(Instruction& instruction, Syntax& syntax) {
  decode_source(instruction, syntax);
  u32 bit = 1;
  for (const char* name : {"SRC0", "SRC1", "SRC2", "DST"}) {
    if (syntax.text.find(name) != std::string::npos) instruction.sources[1].constant |= bit;
    bit <<= 1;
  }
  syntax.operands.clear();
}

void start_indexing(Wave& wave, const Instruction& instruction) {
  wave.scalar[m0] = value_of(wave, instruction.sources[0]) & 0xff;
  wave.indexed_operands = instruction.sources[1].constant;
}

// Reads the scalar register that lies m0 beyond the source.
void move_from_indexed(Wave& wave, const Instruction& instruction) {
  Operand source = instruction.sources[0];
  source.index = (source.index + wave.scalar[m0]) % flat_scratch;
  set_scalar(wave, instruction.destination, value_of(wave, source));
}

void move_to_indexed(Wave& wave, const Instruction& instruction) {
  Operand destination = instruction.destination;
  destination.index = (destination.index + wave.scalar[m0]) % flat_scratch;
  set_scalar(wave, destination, value_of(wave, instruction.sources[0]));
}

}  // namespace

void add_control(Table& table) {
  add_branches(table);
  const auto bare = [&](const char* names, Run run) { table.add(names, {.decode = ignore_operands, .run = run}); };
  using At = const Instruction&;
  // Every instruction here is complete before the next starts, and there are no caches.
  bare("s_nop v_nop s_waitcnt s_wakeup s_setprio s_icache_inv s_dcache_inv s_dcache_wb", [](Wave&, At) {});
  bare("buffer_inv buffer_invl2 buffer_wbl2 buffer_wbinvl1 buffer_wbinvl1_vol",
       [](Wave&, At) { std::atomic_thread_fence(std::memory_order_seq_cst); });
  bare("s_sleep", [](Wave& wave, At) { wave.state = Wave::State::Polling; });
  bare("s_barrier", [](Wave& wave, At) { wave.state = Wave::State::AtBarrier; });
  bare("s_endpgm", [](Wave& wave, At) { wave.state = Wave::State::Ended; });
  bare("s_trap", [](Wave& wave, At) { gpu_fault("The kernel " + wave.kernel->name + " aborted"); });
  bare("s_set_gpr_idx_off", [](Wave& wave, At) { wave.indexed_operands = 0; });

  table.add("s_getpc_b64", {.decode = decode_destination, .run = get_address});
  table.add("s_setpc_b64", {.decode = decode_source, .run = jump});
  table.add("s_swappc_b64", {.decode = decode_both, .run = call});
  table.add("s_memrealtime s_memtime", {.decode = decode_destination, .run = read_clock});
  table.add("s_getreg_b32", {.decode = decode_hardware_register,
                             .run = [](Wave& wave, At at) { set_scalar(wave, at.destination, 0); }});
  table.add("s_set_gpr_idx_on", {.decode = decode_indexing, .run = start_indexing});
  table.add("s_movrels_b32 s_movrels_b64", {.decode = decode_both, .run = move_from_indexed});
  table.add("s_movreld_b32 s_movreld_b64", {.decode = decode_both, .run = move_to_indexed});
}
