// HIP's calls for streams and events.
#include <chrono>
#include <mutex>

#include "api/call.h"

// An event stands for the point in a stream where it was last recorded.
struct ihipEvent_t {
  using Clock = std::chrono::steady_clock;

  struct Record {
    Mark mark;
    // Written when the stream gets there.
    std::shared_ptr<Clock::time_point> time;
  };

  Record last() {
    const std::scoped_lock lock(mutex);
    return record;
  }

  std::mutex mutex;
  Record record;
};

Stream* stream_of(hipStream_t handle) {
  // Null, hipStreamLegacy and hipStreamPerThread. The last waits for more than it has to.
  if (reinterpret_cast<u64>(handle) <= 2) return streams::default_of(current_device());
  auto* stream = reinterpret_cast<Stream*>(handle);
  return streams::exists(stream) ? stream : nullptr;
}

hipError_t enqueue(hipStream_t handle, std::function<void()> work) {
  Stream* stream = stream_of(handle);
  if (!stream) return fail(hipErrorInvalidHandle);
  streams::enqueue(stream, std::move(work));
  return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t* handle, unsigned flags) {
  return give(handle,
              reinterpret_cast<hipStream_t>(streams::create(current_device(), !(flags & hipStreamNonBlocking))));
}

hipError_t hipStreamCreate(hipStream_t* handle) { return hipStreamCreateWithFlags(handle, 0); }

hipError_t hipStreamCreateWithPriority(hipStream_t* handle, unsigned flags, int /*priority*/) {
  return hipStreamCreateWithFlags(handle, flags);
}

hipError_t hipDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = 0;
  return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t handle) {
  auto* stream = reinterpret_cast<Stream*>(handle);
  if (!streams::exists(stream)) return fail(hipErrorInvalidHandle);
  streams::destroy(stream);
  return hipSuccess;
}

hipError_t hipStreamGetFlags(hipStream_t handle, unsigned* flags) {
  const Stream* stream = stream_of(handle);
  if (!stream) return fail(hipErrorInvalidHandle);
  return give(flags, streams::is_blocking(stream) ? hipStreamDefault : hipStreamNonBlocking);
}

hipError_t hipStreamSynchronize(hipStream_t handle) {
  Stream* stream = stream_of(handle);
  if (!stream) return fail(hipErrorInvalidHandle);
  streams::wait_for(streams::end_of(stream));
  return hipSuccess;
}

hipError_t hipStreamQuery(hipStream_t handle) {
  Stream* stream = stream_of(handle);
  if (!stream) return fail(hipErrorInvalidHandle);
  return streams::is_reached(streams::end_of(stream)) ? hipSuccess : hipErrorNotReady;
}

hipError_t hipStreamWaitEvent(hipStream_t handle, hipEvent_t event, unsigned /*flags*/) {
  if (!event) return fail(hipErrorInvalidHandle);
  return enqueue(handle, [mark = event->last().mark] { streams::wait_for(mark); });
}

hipError_t hipLaunchHostFunc(hipStream_t handle, hipHostFn_t function, void* data) {
  return enqueue(handle, [=] { function(data); });
}

hipError_t hipStreamAddCallback(hipStream_t handle, hipStreamCallback_t callback, void* data, unsigned /*flags*/) {
  return enqueue(handle, [=] { callback(handle, hipSuccess, data); });
}

// The emulator lacks graphs, so no stream is ever being captured.
hipError_t hipStreamIsCapturing(hipStream_t /*handle*/, hipStreamCaptureStatus* status) {
  return give(status, hipStreamCaptureStatusNone);
}

hipError_t hipStreamGetCaptureInfo(hipStream_t handle, hipStreamCaptureStatus* status, unsigned long long* /*id*/) {
  return hipStreamIsCapturing(handle, status);
}

hipError_t hipStreamGetCaptureInfo_v2(hipStream_t handle, hipStreamCaptureStatus* status, unsigned long long* /*id*/,
                                      hipGraph_t* /*graph*/, const hipGraphNode_t** /*nodes*/, size_t* /*count*/) {
  return hipStreamIsCapturing(handle, status);
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  static thread_local hipStreamCaptureMode own = hipStreamCaptureModeGlobal;
  if (!mode) return fail(hipErrorInvalidValue);
  std::swap(own, *mode);
  return hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t* event) {
  return event ? give(event, new ihipEvent_t) : fail(hipErrorInvalidValue);
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned /*flags*/) { return hipEventCreate(event); }

hipError_t hipEventDestroy(hipEvent_t event) {
  if (!event) return fail(hipErrorInvalidHandle);
  delete event;
  return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t handle) {
  Stream* stream = stream_of(handle);
  if (!event || !stream) return fail(hipErrorInvalidHandle);
  const auto time = std::make_shared<ihipEvent_t::Clock::time_point>();
  const std::scoped_lock lock(event->mutex);
  event->record = {.mark = streams::enqueue(stream, [time] { *time = ihipEvent_t::Clock::now(); }), .time = time};
  return hipSuccess;
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  if (!event) return fail(hipErrorInvalidHandle);
  streams::wait_for(event->last().mark);
  return hipSuccess;
}

hipError_t hipEventQuery(hipEvent_t event) {
  if (!event) return fail(hipErrorInvalidHandle);
  return streams::is_reached(event->last().mark) ? hipSuccess : hipErrorNotReady;
}

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  if (!start || !stop) return fail(hipErrorInvalidHandle);
  const ihipEvent_t::Record from = start->last();
  const ihipEvent_t::Record to = stop->last();
  if (!from.time || !to.time) return fail(hipErrorInvalidHandle);
  if (!streams::is_reached(from.mark) || !streams::is_reached(to.mark)) return hipErrorNotReady;
  return give(milliseconds, std::chrono::duration<float, std::milli>(*to.time - *from.time).count());
}
