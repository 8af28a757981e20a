// What a GPU and its runtime give a kernel as it starts: its arguments, and each wave's first registers.
#pragma once

#include "isa/wave.h"
#include "runtime/kernel.h"

class Start {
 public:
  explicit Start(const Launch& launch);
  Start(const Start&) = delete;
  Start& operator=(const Start&) = delete;
  ~Start();

  [[nodiscard]] u32 waves_in_group() const;

  // Sets a wave up as the one with this index in the group with that number.
  void prepare(Wave& wave, u32 index, u64 group) const;

 private:
  [[nodiscard]] u64 hidden_argument(const std::string& kind) const;
  [[nodiscard]] u32 threads_in_group() const;
  void set_scalars(Wave& wave, u64 group) const;

  const Launch& launch_;
  const Descriptor& descriptor_;
  // The dispatch packet, the queue, and then the arguments.
  u8* block_;
};
