#include "runtime/stream.h"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

struct Stream : std::enable_shared_from_this<Stream> {
  struct Work {
    std::vector<Mark> after;
    std::function<void()> run;
  };

  int device = 0;
  bool blocking = true;
  bool is_default = false;
  bool destroyed = false;
  std::deque<Work> queue;
  u64 submitted = 0;
  u64 completed = 0;

  [[nodiscard]] bool is_busy() const { return completed < submitted; }
  Mark end() { return {.stream = shared_from_this(), .position = submitted}; }
};

namespace streams {
namespace {

// One mutex guards every stream.
struct State {
  std::mutex mutex;
  std::condition_variable progressed;
  std::map<Stream*, std::shared_ptr<Stream>> all;
  std::map<int, Stream*> defaults;
};

// Never destroyed, for work may still be running as the process exits.
State& state() {
  static auto* const state = new State;
  return *state;
}

bool has_completed(const Mark& mark) { return !mark.stream || mark.stream->completed >= mark.position; }

void wait_with(std::unique_lock<std::mutex>& lock, const std::vector<Mark>& marks) {
  for (const Mark& mark : marks) state().progressed.wait(lock, [&] { return has_completed(mark); });
}

Stream* make(int device, bool blocking) {
  const auto stream = std::make_shared<Stream>();
  stream->device = device;
  stream->blocking = blocking;
  state().all[stream.get()] = stream;
  return stream.get();
}

// The unfinished work of other streams that new work on this one has to wait for.
std::vector<Mark> turns_before(const Stream* stream) {
  std::vector<Mark> marks;
  for (const auto& [other, owner] : state().all) {
    const bool take_turns = stream->blocking && other->blocking && stream->is_default != other->is_default;
    if (take_turns && other->device == stream->device && other->is_busy()) marks.push_back(other->end());
  }
  return marks;
}

// A stream has a thread only while it has work.
void work_through(const std::shared_ptr<Stream>& stream) {
  std::unique_lock lock(state().mutex);
  while (!stream->queue.empty()) {
    const Stream::Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    wait_with(lock, work.after);
    lock.unlock();
    work.run();
    lock.lock();
    stream->completed++;
    state().progressed.notify_all();
  }
  if (stream->destroyed) state().all.erase(stream.get());
}

}  // namespace

Stream* create(int device, bool blocking) {
  const std::scoped_lock lock(state().mutex);
  return make(device, blocking);
}

void destroy(Stream* stream) {
  const std::scoped_lock lock(state().mutex);
  stream->destroyed = true;
  if (!stream->is_busy()) state().all.erase(stream);
}

bool exists(Stream* stream) {
  const std::scoped_lock lock(state().mutex);
  return state().all.contains(stream) && !stream->destroyed;
}

Stream* default_of(int device) {
  const std::scoped_lock lock(state().mutex);
  Stream*& stream = state().defaults[device];
  if (!stream) {
    stream = make(device, true);
    stream->is_default = true;
  }
  return stream;
}

int device_of(const Stream* stream) { return stream->device; }

bool is_blocking(const Stream* stream) { return stream->blocking; }

Mark enqueue(Stream* stream, std::function<void()> work) {
  const std::scoped_lock lock(state().mutex);
  stream->queue.push_back({.after = turns_before(stream), .run = std::move(work)});
  if (!stream->is_busy()) std::thread(work_through, stream->shared_from_this()).detach();
  stream->submitted++;
  return stream->end();
}

Mark end_of(Stream* stream) {
  {
    const std::scoped_lock lock(state().mutex);
    if (turns_before(stream).empty()) return stream->end();
  }
  return enqueue(stream, [] {});
}

bool is_reached(const Mark& mark) {
  const std::scoped_lock lock(state().mutex);
  return has_completed(mark);
}

void wait_for(const Mark& mark) {
  std::unique_lock lock(state().mutex);
  wait_with(lock, {mark});
}

void wait_for_device(int device) {
  std::unique_lock lock(state().mutex);
  std::vector<Mark> marks;
  for (const auto& [stream, owner] : state().all) {
    if (stream->device == device) marks.push_back(stream->end());
  }
  wait_with(lock, marks);
}

}  // namespace streams
