#include "isa/execute.h"

#include <algorithm>
#include <cfenv>
#include <chrono>
#include <memory>
#include <thread>

#include "isa/decode.h"
#include "isa/start.h"
#include "runtime/targets.h"

namespace {

constexpr int instructions_in_turn = 2000;

// The waves that share memory and barriers.
struct Group {
  alignas(16) std::array<u8, targets::largest_shared_memory_size> shared;
  std::vector<Wave> waves;

  [[nodiscard]] bool has_ended() const {
    return std::ranges::all_of(waves, [](const Wave& wave) { return wave.state == Wave::State::Ended; });
  }
};

const Instruction* next_after(const Instruction& instruction, Wave& wave) {
  if (wave.jump) return std::exchange(wave.jump, nullptr);
  if (!instruction.following) {
    instruction.following = instruction_at(instruction.address + instruction.size, *wave.kernel);
  }
  return instruction.following;
}

// Runs a wave until it reads memory or its turn is over. Returns whether its turn goes on.
bool run_a_while(Wave& wave) {
  if (wave.state == Wave::State::Loading) wave.state = Wave::State::Running;
  const Instruction* instruction = std::exchange(wave.jump, nullptr);
  for (; wave.instructions_left_in_turn > 0 && wave.state == Wave::State::Running; wave.instructions_left_in_turn--) {
    instruction->operation->run(wave, *instruction);
    if (wave.state != Wave::State::Ended) instruction = next_after(*instruction, wave);
  }
  wave.jump = instruction;
  return wave.state == Wave::State::Loading;
}

// Returns whether any wave did anything but wait.
bool take_turn(Group& group) {
  const auto has_arrived = [](const Wave& wave) {
    return wave.state == Wave::State::AtBarrier || wave.state == Wave::State::Ended;
  };
  const bool have_all_arrived = std::ranges::all_of(group.waves, has_arrived);
  for (Wave& wave : group.waves) {
    const bool passes_barrier = have_all_arrived && wave.state == Wave::State::AtBarrier;
    if (passes_barrier || wave.state == Wave::State::Polling) wave.state = Wave::State::Running;
    wave.instructions_left_in_turn = instructions_in_turn;
    wave.has_progressed = false;
  }
  // On a GPU the other waves run while one waits for memory, so none gets far ahead. RCCL 2.13 hangs if one does.
  for (bool goes_on = true; goes_on;) {
    goes_on = false;
    for (Wave& wave : group.waves) goes_on |= run_a_while(wave);
  }
  const auto is_at_work = [](const Wave& wave) { return wave.has_progressed || wave.state == Wave::State::Running; };
  return std::ranges::all_of(group.waves, has_arrived) || std::ranges::any_of(group.waves, is_at_work);
}

// Every wave is waiting, most likely for another rank, which may need this core.
void rest(int idle_rounds) {
  constexpr int rounds_before_rest = 4;
  if (idle_rounds < rounds_before_rest) return;
  std::this_thread::sleep_for(std::chrono::microseconds(std::min(10 * idle_rounds, 2000)));
}

}  // namespace

void execute(const Launch& launch) {
  // The program may have set its threads to flush denormals.
  std::fesetenv(FE_DFL_ENV);
  const Start start(launch);
  const u64 total = u64{launch.groups[0]} * launch.groups[1] * launch.groups[2];
  const u32 shared_size = targets::named(launch.kernel->target).shared_memory_size;
  std::vector<std::unique_ptr<Group>> running;
  std::vector<std::unique_ptr<Group>> ended;
  u64 started = 0;
  int idle_rounds = 0;
  while (started < total || !running.empty()) {
    // Groups may wait for one another, as RCCL's do, so one more joins in each round until the GPU is full.
    if (started < total && running.size() < devices::compute_units) {
      if (ended.empty()) ended.push_back(std::make_unique<Group>());
      Group& group = *running.emplace_back(std::move(ended.back()));
      ended.pop_back();
      group.waves.resize(start.waves_in_group());
      for (u32 index = 0; index < group.waves.size(); index++) {
        group.waves[index].shared = std::span(group.shared).first(shared_size);
        start.prepare(group.waves[index], index, started);
      }
      started++;
    }

    bool has_progressed = false;
    for (std::unique_ptr<Group>& group : running) {
      has_progressed |= take_turn(*group);
      if (group->has_ended()) ended.push_back(std::move(group));
    }
    std::erase(running, nullptr);
    idle_rounds = has_progressed ? 0 : std::min(idle_rounds + 1, 1000);
    rest(idle_rounds);
  }
}
