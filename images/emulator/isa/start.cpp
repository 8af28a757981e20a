#include "isa/start.h"

#include <algorithm>

#include "isa/decode.h"
#include "runtime/stop.h"

namespace {

// The part of HSA's dispatch packet that kernels read.
struct Packet {
  u16 header;
  u16 dimensions;
  std::array<u16, 4> threads;
  Extent all_threads;
  u32 scratch_size;
  u32 shared_size;
};

// The part of a queue that kernels read.
struct Queue {
  std::array<u8, 64> unread;
  u32 shared_aperture_high;
  u32 scratch_aperture_high;
};

constexpr u64 queue_offset = 256;
constexpr u64 arguments_offset = 512;

// The bits of a descriptor's `properties`. The first seven ask for scalar registers, in this order.
enum Property : u16 {
  wants_scratch_buffer = 1 << 0,
  wants_packet = 1 << 1,
  wants_queue = 1 << 2,
  wants_arguments = 1 << 3,
  wants_dispatch_id = 1 << 4,
  wants_flat_scratch = 1 << 5,
  wants_scratch_size = 1 << 6,
  has_dynamic_stack = 1 << 11,
};

// For each lane of a kernel that recurses or calls through pointers.
constexpr u64 dynamic_stack_size = 16 << 10;

}  // namespace

Start::Start(const Launch& launch)
    : launch_(launch),
      descriptor_(*launch.kernel->descriptor),
      block_(memory::allocate(arguments_offset + launch.arguments.size(), memory::Kind::Internal, 0)) {
  if (!block_) lacks("the memory for a kernel's arguments");
  Packet packet{};
  packet.dimensions = 3;
  for (int axis = 0; axis < 3; axis++) {
    packet.threads[axis] = launch.threads[axis];
    packet.all_threads[axis] = launch.threads[axis] * launch.groups[axis];
  }
  packet.scratch_size = descriptor_.scratch_size;
  packet.shared_size = descriptor_.shared_size + launch.dynamic_shared_size;
  std::memcpy(block_, &packet, sizeof packet);

  const Queue queue{
      .unread = {}, .shared_aperture_high = shared_aperture >> 32, .scratch_aperture_high = scratch_aperture >> 32};
  std::memcpy(block_ + queue_offset, &queue, sizeof queue);

  u8* arguments = block_ + arguments_offset;
  std::ranges::copy(launch.arguments, arguments);
  for (const Argument& argument : launch.kernel->arguments) {
    if (!argument.is_hidden()) continue;
    const u64 value = hidden_argument(argument.kind);
    std::memcpy(arguments + argument.offset, &value, std::min(argument.size, sizeof value));
  }
}

Start::~Start() {
  if (const auto block = memory::find(block_)) memory::release(*block);
}

u64 Start::hidden_argument(const std::string& kind) const {
  if (kind.starts_with("hidden_block_count_")) return launch_.groups[kind.back() - 'x'];
  if (kind.starts_with("hidden_group_size_")) return launch_.threads[kind.back() - 'x'];
  if (kind.starts_with("hidden_remainder_") || kind.starts_with("hidden_global_offset_")) return 0;
  if (kind == "hidden_grid_dims") return 3;
  if (kind == "hidden_dynamic_lds_size") return launch_.dynamic_shared_size;
  if (kind == "hidden_shared_base") return shared_aperture >> 32;
  if (kind == "hidden_private_base") return scratch_aperture >> 32;
  if (kind == "hidden_queue_ptr") return reinterpret_cast<u64>(block_ + queue_offset);
  // The rest are the runtime's services. Many kernels ask for them, and few ever use one.
  return host_call_aperture;
}

u32 Start::threads_in_group() const { return launch_.threads[0] * launch_.threads[1] * launch_.threads[2]; }

u32 Start::waves_in_group() const { return (threads_in_group() + lane_count - 1) / lane_count; }

void Start::set_scalars(Wave& wave, u64 group) const {
  wave.scalar.fill(0);
  u32 next = 0;
  const auto give = [&](Property property, u32 registers, u64 value) {
    if (!(descriptor_.properties & property)) return;
    wave.set_pair(next, value);
    next += registers;
  };
  const auto block = reinterpret_cast<u64>(block_);
  constexpr u64 interleaved = u64{1} << 63;
  give(wants_scratch_buffer, 4, interleaved);
  give(wants_packet, 2, block);
  give(wants_queue, 2, block + queue_offset);
  give(wants_arguments, 2, block + arguments_offset);
  give(wants_dispatch_id, 2, 0);
  give(wants_flat_scratch, 2, 0);
  give(wants_scratch_size, 1, wave.scratch_per_lane);

  const u64 preloaded_words = descriptor_.preload & 127;
  const u64 first_preloaded = descriptor_.preload >> 7;
  std::memcpy(&wave.scalar[next], block_ + arguments_offset + 4 * first_preloaded, 4 * preloaded_words);

  // The group's place on each axis that it asks for follows those registers.
  next = descriptor_.resources2 >> 1 & 31;
  for (int axis = 0; axis < 3; axis++) {
    if (has_lane(descriptor_.resources2, 7 + axis)) wave.scalar[next++] = group % launch_.groups[axis];
    group /= launch_.groups[axis];
  }
}

void Start::prepare(Wave& wave, u32 index, u64 group) const {
  wave.kernel = launch_.kernel;
  wave.state = Wave::State::Running;
  wave.scratch_per_lane =
      descriptor_.scratch_size + (descriptor_.properties & has_dynamic_stack ? dynamic_stack_size : 0);
  wave.scratch.resize(lane_count * wave.scratch_per_lane);
  set_scalars(wave, group);

  const auto [width, height, depth] = launch_.threads;
  u64 active = 0;
  for (u32 lane = 0; lane < lane_count; lane++) {
    const u32 thread = index * lane_count + lane;
    if (thread < threads_in_group()) active |= u64{1} << lane;
    wave.vector[0][lane] = thread % width | (thread / width % height) << 10 | (thread / width / height) << 20;
  }
  wave.set_pair(exec, active);

  // A kernel with preloaded arguments starts with 256 bytes for firmware that cannot preload.
  const u64 entry = reinterpret_cast<u64>(&descriptor_) + descriptor_.entry_offset + (descriptor_.preload ? 256 : 0);
  wave.jump = instruction_at(entry, *launch_.kernel);
}
