// What HIP's calls share: each thread's device and last error, and the meaning of handles.
#pragma once

#include <hip/hip_runtime_api.h>

#include "runtime/stream.h"

int current_device();
bool is_device(int device);

// Returns the error, and keeps it for hipGetLastError.
hipError_t fail(hipError_t error);

// Gives a result through a pointer of the caller's.
template <class T, class Value>
hipError_t give(T* place, Value value) {
  if (!place) return fail(hipErrorInvalidValue);
  *place = static_cast<T>(value);
  return hipSuccess;
}

// Null if the handle is no stream's.
Stream* stream_of(hipStream_t handle);

hipError_t enqueue(hipStream_t handle, std::function<void()> work);
