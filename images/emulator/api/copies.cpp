// HIP's calls that copy and fill memory.
#include <algorithm>
#include <vector>

#include "api/call.h"
#include "runtime/memory.h"
#include "runtime/program.h"

namespace {

// The runtime knows the size of its own blocks, and trusts the program with any other memory.
bool fits(const void* pointer, size_t size) {
  const std::optional<memory::Block> block = memory::find(pointer);
  if (!block) return pointer != nullptr;
  return size <= static_cast<size_t>(block->start + block->size - static_cast<const u8*>(pointer));
}

hipError_t and_wait(hipError_t result) { return result == hipSuccess ? hipStreamSynchronize(nullptr) : result; }

template <class T>
hipError_t fill(void* pointer, T value, size_t count, hipStream_t stream) {
  if (count == 0) return hipSuccess;
  if (!memory::find(pointer) || !fits(pointer, count * sizeof value)) return fail(hipErrorInvalidValue);
  return enqueue(stream, [=] { std::fill_n(static_cast<T*>(pointer), count, value); });
}

// Null if the variable has no such part.
u8* part_of_variable(const void* symbol, size_t offset, size_t size) {
  const std::span<u8> variable = program::variable(symbol, current_device());
  return !variable.empty() && offset <= variable.size() && size <= variable.size() - offset ? &variable[offset]
                                                                                            : nullptr;
}

}  // namespace

hipError_t hipMemcpyAsync(void* to, const void* from, size_t size, hipMemcpyKind /*kind*/, hipStream_t stream) {
  if (size == 0) return hipSuccess;
  if (!fits(to, size) || !fits(from, size)) return fail(hipErrorInvalidValue);
  // The program may use its pageable memory again as soon as the call returns.
  if (!memory::find(to)) {
    const hipError_t result = enqueue(stream, [=] { std::memmove(to, from, size); });
    return result == hipSuccess ? hipStreamSynchronize(stream) : result;
  }
  if (!memory::find(from)) {
    const auto* start = static_cast<const u8*>(from);
    return enqueue(stream, [=, staged = std::vector(start, start + size)] { std::memcpy(to, staged.data(), size); });
  }
  return enqueue(stream, [=] { std::memmove(to, from, size); });
}

hipError_t hipMemcpyWithStream(void* to, const void* from, size_t size, hipMemcpyKind kind, hipStream_t stream) {
  const hipError_t result = hipMemcpyAsync(to, from, size, kind, stream);
  return result == hipSuccess ? hipStreamSynchronize(stream) : result;
}

hipError_t hipMemcpy(void* to, const void* from, size_t size, hipMemcpyKind kind) {
  return hipMemcpyWithStream(to, from, size, kind, nullptr);
}

// HIP 7 made the source of this call const.
using HostSource = std::conditional_t<HIP_VERSION_MAJOR >= 7, const void*, void*>;

hipError_t hipMemcpyHtoD(hipDeviceptr_t to, HostSource from, size_t size) {
  return hipMemcpy(to, from, size, hipMemcpyDefault);
}

hipError_t hipMemcpyDtoH(void* to, hipDeviceptr_t from, size_t size) {
  return hipMemcpy(to, from, size, hipMemcpyDefault);
}

hipError_t hipMemcpyDtoD(hipDeviceptr_t to, hipDeviceptr_t from, size_t size) {
  return hipMemcpy(to, from, size, hipMemcpyDefault);
}

hipError_t hipMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t size,
                              hipStream_t stream) {
  if (!is_device(to_device) || !is_device(from_device)) return fail(hipErrorInvalidDevice);
  return hipMemcpyAsync(to, from, size, hipMemcpyDefault, stream);
}

hipError_t hipMemcpyPeer(void* to, int to_device, const void* from, int from_device, size_t size) {
  streams::wait_for_device(to_device);
  streams::wait_for_device(from_device);
  return and_wait(hipMemcpyPeerAsync(to, to_device, from, from_device, size, nullptr));
}

hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                            hipMemcpyKind kind, hipStream_t stream) {
  if (width > to_pitch || width > from_pitch) return fail(hipErrorInvalidPitchValue);
  hipError_t result = hipSuccess;
  for (size_t row = 0; row < height && result == hipSuccess; row++) {
    result = hipMemcpyAsync(static_cast<u8*>(to) + row * to_pitch, static_cast<const u8*>(from) + row * from_pitch,
                            width, kind, stream);
  }
  return result;
}

hipError_t hipMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                       hipMemcpyKind kind) {
  return and_wait(hipMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr));
}

hipError_t hipMemsetAsync(void* pointer, int value, size_t size, hipStream_t stream) {
  return fill(pointer, static_cast<u8>(value), size, stream);
}

hipError_t hipMemset(void* pointer, int value, size_t size) {
  return and_wait(hipMemsetAsync(pointer, value, size, nullptr));
}

hipError_t hipMemsetD32Async(hipDeviceptr_t pointer, int value, size_t count, hipStream_t stream) {
  return fill(pointer, value, count, stream);
}

hipError_t hipMemsetD32(hipDeviceptr_t pointer, int value, size_t count) {
  return and_wait(fill(pointer, value, count, nullptr));
}

hipError_t hipGetSymbolAddress(void** address, const void* symbol) {
  u8* variable = part_of_variable(symbol, 0, 0);
  return variable ? give(address, variable) : fail(hipErrorInvalidSymbol);
}

hipError_t hipMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size, size_t offset, hipMemcpyKind kind,
                                  hipStream_t stream) {
  u8* to = part_of_variable(symbol, offset, size);
  return to ? hipMemcpyAsync(to, from, size, kind, stream) : fail(hipErrorInvalidSymbol);
}

hipError_t hipMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset, hipMemcpyKind kind) {
  return and_wait(hipMemcpyToSymbolAsync(symbol, from, size, offset, kind, nullptr));
}

hipError_t hipMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size, size_t offset, hipMemcpyKind kind,
                                    hipStream_t stream) {
  const u8* from = part_of_variable(symbol, offset, size);
  return from ? hipMemcpyAsync(to, from, size, kind, stream) : fail(hipErrorInvalidSymbol);
}

hipError_t hipMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset, hipMemcpyKind kind) {
  return and_wait(hipMemcpyFromSymbolAsync(to, symbol, size, offset, kind, nullptr));
}
