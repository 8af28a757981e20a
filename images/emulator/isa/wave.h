// A wave: 64 threads, called lanes, that execute each instruction together.
#pragma once

#include <array>
#include <bit>
#include <span>
#include <vector>

#include "numbers.h"
#include "runtime/devices.h"
#include "runtime/kernel.h"
#include "runtime/memory.h"

constexpr int lane_count = 64;

// One vector register.
using Register = std::array<u32, lane_count>;

// The numbers of the special scalar registers.
constexpr u32 flat_scratch = 102;
constexpr u32 vcc = 106;
constexpr u32 m0 = 124;
constexpr u32 exec = 126;

// The accumulation registers follow the ordinary vector registers.
constexpr u32 first_accumulator = 256;

// A flat address with one of these upper halves is in the group's shared memory, or in a lane's scratch.
constexpr u64 shared_aperture = u64{1} << 48;
constexpr u64 scratch_aperture = u64{2} << 48;
// Where a kernel is told that it can call on the host, for printf, assert and malloc.
constexpr u64 host_call_aperture = u64{3} << 48;

struct Instruction;

struct Wave {
  enum class State : u8 {
    Running,
    // It has just read memory, and the other waves of its group go first.
    Loading,
    // It is waiting for something to change in memory, and gives up its turn.
    Polling,
    AtBarrier,
    Ended,
  };

  std::array<Register, 2 * u64{first_accumulator}> vector{};
  std::array<u32, 128> scalar{};
  bool scc = false;
  // Which operands have m0 added to their register's number: a bit for each source, then the destination.
  u32 indexed_operands = 0;

  State state = State::Ended;
  const Kernel* kernel = nullptr;
  // Where it goes on, if not at the instruction that follows.
  const Instruction* jump = nullptr;

  std::span<u8> shared;
  // Each lane's scratch, one after another.
  std::vector<u8> scratch;
  u64 scratch_per_lane = 0;
  // The global memory that it touched last.
  memory::Range recent_pages;

  int instructions_left_in_turn = 0;
  // Whether it has done anything in this turn but wait.
  bool has_progressed = false;
  // The last addresses that it read past the caches.
  std::array<const u8*, 32> polled{};
  u32 polls = 0;

  [[nodiscard]] u64 pair(u32 index) const { return scalar[index] | u64{scalar[index + 1]} << 32; }

  void set_pair(u32 index, u64 value) {
    scalar[index] = static_cast<u32>(value);
    scalar[index + 1] = value >> 32;
  }

  [[nodiscard]] u64 active() const { return pair(exec); }
};

inline bool has_lane(u64 mask, u32 lane) { return (mask >> lane & 1) != 0; }

// The lanes of a mask, in rising order, for a `for` loop.
class LanesOf {
 public:
  explicit LanesOf(u64 mask) : mask_(mask) {}

  [[nodiscard]] LanesOf begin() const { return *this; }
  [[nodiscard]] static LanesOf end() { return LanesOf(0); }
  int operator*() const { return std::countr_zero(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator==(const LanesOf&) const = default;

 private:
  u64 mask_;
};
