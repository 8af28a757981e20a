#include "isa/address.h"

#include <cinttypes>
#include <cstdio>

#include "isa/syntax.h"
#include "runtime/stop.h"

namespace {

constexpr u64 aperture_mask = ~u64{0} << 32;

[[noreturn]] void fault_at(const Wave& wave, const Instruction& instruction, const char* what, u64 address) {
  std::array<char, 24> hexadecimal{};
  std::snprintf(hexadecimal.data(), hexadecimal.size(), " %#" PRIx64, address);
  gpu_fault(std::string("Memory access fault by GPU on ") + what + hexadecimal.data() + ", at `" + instruction.text +
            "` in " + wave.kernel->name);
}

// Beyond its shared memory, a GPU reads zeros and drops what is written.
u8* locate_shared(Wave& wave, u32 address, u64 size) {
  if (address + size <= wave.shared.size()) return &wave.shared[address];
  alignas(16) static thread_local std::array<u8, 16> nowhere;
  nowhere.fill(0);
  return nowhere.data();
}

u8* locate_scratch(Wave& wave, const Instruction& instruction, int lane, u32 address, u64 size) {
  if (address + size > wave.scratch_per_lane) fault_at(wave, instruction, "the scratch address", address);
  return &wave.scratch[lane * wave.scratch_per_lane + address];
}

// The descriptor of scratch has its lanes interleaved, so its offsets count the bytes of all of them.
u64 buffer_base(const Wave& wave, const Instruction& instruction) {
  const u64 descriptor = wave.pair(instruction.buffer.index);
  if (descriptor >> 63 == 0) lacks("buffers other than scratch, as in " + instruction.text);
  return static_cast<u32>(descriptor + value_of(wave, instruction.sources[base_source])) / lane_count;
}

}  // namespace

void decode_rest_of_address(Instruction& instruction, Syntax& syntax) {
  const Space space = access_of(instruction).space;
  if (space == Space::Buffer) {
    instruction.buffer = syntax.take_operand();
    syntax.take_flag("offen");
  }
  if (space != Space::Flat && space != Space::Shared) instruction.sources[base_source] = syntax.take_operand();
  instruction.offsets[0] = syntax.take_number("offset");
  for (const char* name : {"glc", "slc", "scc", "sc0", "sc1", "nt"})
    instruction.bypasses_caches |= syntax.take_flag(name);
}

u8* locate_global(Wave& wave, const Instruction& instruction, u64 address, u64 size) {
  if (!wave.recent_pages.holds(address, size)) {
    wave.recent_pages = memory::mapped_pages(address);
    if ((address & aperture_mask) == host_call_aperture) lacks("printf, assert and malloc in a kernel");
    if (!wave.recent_pages.holds(address, size)) fault_at(wave, instruction, "the address", address);
  }
  return reinterpret_cast<u8*>(address);
}

bool locate(Wave& wave, const Instruction& instruction, i64 offset, Places& places) {
  const Access access = access_of(instruction);
  u64 base = offset;
  if (access.space == Space::Buffer) base += buffer_base(wave, instruction);
  if (access.space == Space::Global || access.space == Space::Scratch) {
    base += value_of(wave, instruction.sources[base_source]);
  }
  bool is_seen_by_others = false;
  for (const int lane : LanesOf(wave.active())) {
    const u64 address = base + value_of(wave, instruction.sources[address_source], lane);
    const u64 aperture = access.space == Space::Flat ? address & aperture_mask : 0;
    if (access.space == Space::Scratch || access.space == Space::Buffer || aperture == scratch_aperture) {
      places[lane] = locate_scratch(wave, instruction, lane, address, access.size);
      continue;
    }
    is_seen_by_others = true;
    if (access.space == Space::Shared || aperture == shared_aperture) {
      places[lane] = locate_shared(wave, address, access.size);
    } else {
      places[lane] = locate_global(wave, instruction, address, access.size);
    }
  }
  return is_seen_by_others;
}
