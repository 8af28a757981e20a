// Loads and stores.
//
// RCCL's low-latency protocols put a flag after some data, and rely on a GPU to move both at once. So a
// store here goes from its first byte to its last, and a load from its last to its first: whoever sees the
// flag sees the data too.
#include <algorithm>
#include <atomic>

#include "isa/address.h"
#include "isa/syntax.h"
#include "isa/table.h"

namespace {

template <class T>
T load_in_order(const u8* place) {
  const T value = read_at<T>(place);
  std::atomic_thread_fence(std::memory_order_acquire);
  return value;
}

template <class T>
void store_in_order(u8* place, T value) {
  std::atomic_thread_fence(std::memory_order_release);
  std::memcpy(place, &value, sizeof value);
}

void load_lane(Register* registers, int lane, const u8* place, Access access) {
  if (access.size == 1) {
    registers[0][lane] = access.is_signed ? load_in_order<i8>(place) : load_in_order<u8>(place);
  } else if (access.size == 2) {
    registers[0][lane] = access.is_signed ? load_in_order<i16>(place) : load_in_order<u16>(place);
  } else if (access.size % 8 == 0) {
    for (i64 word = access.size / 4 - 2; word >= 0; word -= 2) {
      const u64 pair = load_in_order<u64>(place + 4 * word);
      registers[word][lane] = static_cast<u32>(pair);
      registers[word + 1][lane] = pair >> 32;
    }
  } else {
    for (i64 word = access.size / 4 - 1; word >= 0; word--)
      registers[word][lane] = load_in_order<u32>(place + 4 * word);
  }
}

void store_lane(const Register* registers, int lane, u8* place, Access access) {
  if (access.size == 1) {
    store_in_order<u8>(place, registers[0][lane] >> access.shift);
  } else if (access.size == 2) {
    store_in_order<u16>(place, registers[0][lane] >> access.shift);
  } else if (access.size % 8 == 0) {
    for (i64 word = 0; word < access.size / 4; word += 2) {
      store_in_order(place + 4 * word, registers[word][lane] | u64{registers[word + 1][lane]} << 32);
    }
  } else {
    for (i64 word = 0; word < access.size / 4; word++) store_in_order(place + 4 * word, registers[word][lane]);
  }
}

void load_lanes(Wave& wave, u32 first_register, const Places& places, Access access) {
  for (int lane = lane_count - 1 - std::countl_zero(wave.active()); lane >= 0; lane--) {
    if (has_lane(wave.active(), lane)) load_lane(&wave.vector[first_register], lane, places[lane], access);
  }
}

void store_from(Wave& wave, const Instruction& instruction, const Operand& data, i64 offset) {
  Places places;
  wave.has_progressed |= locate(wave, instruction, offset, places);
  const Access access = access_of(instruction);
  for (const int lane : LanesOf(wave.active())) store_lane(&wave.vector[data.index], lane, places[lane], access);
}

// A wave that reads one place past the caches again and again is waiting for someone to write it.
void notice_polling(Wave& wave, const u8* place) {
  if (std::ranges::count(wave.polled, place) > 0) {
    wave.state = Wave::State::Polling;
  } else {
    wave.polled[wave.polls++ % wave.polled.size()] = place;
    wave.has_progressed = true;
  }
}

void decode_load(Instruction& instruction, Syntax& syntax) {
  instruction.destination = syntax.take_operand();
  instruction.sources[address_source] = syntax.take_operand();
  decode_rest_of_address(instruction, syntax);
}

void load(Wave& wave, const Instruction& instruction) {
  Places places;
  const bool is_seen_by_others = locate(wave, instruction, instruction.offsets[0], places);
  load_lanes(wave, instruction.destination.index, places, access_of(instruction));
  if (!is_seen_by_others) return;
  wave.state = Wave::State::Loading;
  if (instruction.bypasses_caches) notice_polling(wave, places[std::countr_zero(wave.active())]);
}

void decode_store(Instruction& instruction, Syntax& syntax) {
  const bool is_data_first = access_of(instruction).space == Space::Buffer;
  instruction.sources[is_data_first ? data_source : address_source] = syntax.take_operand();
  instruction.sources[is_data_first ? address_source : data_source] = syntax.take_operand();
  decode_rest_of_address(instruction, syntax);
}

void store(Wave& wave, const Instruction& instruction) {
  store_from(wave, instruction, instruction.sources[data_source], instruction.offsets[0]);
}

// ds_read2 and ds_write2 have two offsets, which count values, or with `st64` rows of 64 values.
void decode_two_offsets(Instruction& instruction, Syntax& syntax) {
  const i64 unit = i64{access_of(instruction).size} * (syntax.mnemonic.find("st64") == std::string::npos ? 1 : 64);
  instruction.offsets = {syntax.take_number("offset0") * unit, syntax.take_number("offset1") * unit};
}

void decode_load_two(Instruction& instruction, Syntax& syntax) {
  decode_load(instruction, syntax);
  decode_two_offsets(instruction, syntax);
}

void load_two(Wave& wave, const Instruction& instruction) {
  const Access access = access_of(instruction);
  Places first;
  Places second;
  locate(wave, instruction, instruction.offsets[0], first);
  locate(wave, instruction, instruction.offsets[1], second);
  load_lanes(wave, instruction.destination.index, first, access);
  load_lanes(wave, instruction.destination.index + access.size / 4, second, access);
}

void decode_store_two(Instruction& instruction, Syntax& syntax) {
  decode_store(instruction, syntax);
  instruction.sources[second_data_source] = syntax.take_operand();
  decode_two_offsets(instruction, syntax);
}

void store_two(Wave& wave, const Instruction& instruction) {
  store_from(wave, instruction, instruction.sources[data_source], instruction.offsets[0]);
  store_from(wave, instruction, instruction.sources[second_data_source], instruction.offsets[1]);
}

void decode_scalar_load(Instruction& instruction, Syntax& syntax) {
  instruction.destination = syntax.take_operand();
  instruction.sources[address_source] = syntax.take_operand();
  instruction.sources[base_source] = syntax.take_operand();
  instruction.offsets[0] = syntax.take_number("offset");
  syntax.take_flag("glc");
}

void scalar_load(Wave& wave, const Instruction& instruction) {
  const u64 address = value_of(wave, instruction.sources[address_source]) +
                      value_of(wave, instruction.sources[base_source]) + instruction.offsets[0];
  const u64 size = u64{4} * instruction.destination.width;
  std::memcpy(&wave.scalar[instruction.destination.index], locate_global(wave, instruction, address & ~u64{3}, size),
              size);
}

// The endings of the mnemonics that move so many bytes.
struct Size {
  const char* load;
  const char* store;
  const char* shared_load;
  const char* shared_store;
  Access access;
};

constexpr Size sizes[] = {
    {"ubyte", "byte", "u8", "b8", {.size = 1}},
    {"sbyte", nullptr, "i8", nullptr, {.size = 1, .is_signed = true}},
    {nullptr, "byte_d16_hi", nullptr, "b8_d16_hi", {.size = 1, .shift = 16}},
    {"ushort", "short", "u16", "b16", {.size = 2}},
    {"sshort", nullptr, "i16", nullptr, {.size = 2, .is_signed = true}},
    {nullptr, "short_d16_hi", nullptr, "b16_d16_hi", {.size = 2, .shift = 16}},
    {"dword", "dword", "b32", "b32", {.size = 4}},
    {"dwordx2", "dwordx2", "b64", "b64", {.size = 8}},
    {"dwordx3", "dwordx3", "b96", "b96", {.size = 12}},
    {"dwordx4", "dwordx4", "b128", "b128", {.size = 16}},
};

}  // namespace

void add_loads_and_stores(Table& table) {
  constexpr Operation load_form{.decode = decode_load, .run = load};
  constexpr Operation store_form{.decode = decode_store, .run = store};
  constexpr Operation load_two_form{.decode = decode_load_two, .run = load_two};
  constexpr Operation store_two_form{.decode = decode_store_two, .run = store_two};
  for (const Size& size : sizes) {
    const auto add = [&](const std::string& start, const char* ending, Space space, Operation form) {
      Access access = size.access;
      access.space = space;
      form.variant = std::bit_cast<u32>(access);
      if (ending) table.add(start + ending, form);
    };
    add("flat_load_", size.load, Space::Flat, load_form);
    add("flat_store_", size.store, Space::Flat, store_form);
    add("global_load_", size.load, Space::Global, load_form);
    add("global_store_", size.store, Space::Global, store_form);
    add("scratch_load_", size.load, Space::Scratch, load_form);
    add("scratch_store_", size.store, Space::Scratch, store_form);
    add("buffer_load_", size.load, Space::Buffer, load_form);
    add("buffer_store_", size.store, Space::Buffer, store_form);
    add("ds_read_", size.shared_load, Space::Shared, load_form);
    add("ds_write_", size.shared_store, Space::Shared, store_form);
    add("ds_read2_", size.shared_load, Space::Shared, load_two_form);
    add("ds_write2_", size.shared_store, Space::Shared, store_two_form);
    add("ds_read2st64_", size.shared_load, Space::Shared, load_two_form);
    add("ds_write2st64_", size.shared_store, Space::Shared, store_two_form);
  }
  table.add("s_load_dword s_load_dwordx2 s_load_dwordx4 s_load_dwordx8 s_load_dwordx16",
            {.decode = decode_scalar_load, .run = scalar_load});
}
