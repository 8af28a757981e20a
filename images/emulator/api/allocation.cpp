// HIP's calls that allocate, share and describe memory.
#include <unistd.h>

#include <algorithm>

#include "api/call.h"
#include "runtime/devices.h"
#include "runtime/memory.h"

namespace {

using memory::Kind;

u64 free_memory() { return devices::memory_size - memory::used_on(current_device()); }

hipError_t allocate(void** pointer, size_t size, Kind kind) {
  if (!pointer) return fail(hipErrorInvalidValue);
  *pointer = nullptr;
  if (size == 0) return hipSuccess;
  if (size <= free_memory()) *pointer = memory::allocate(size, kind, current_device());
  return *pointer ? hipSuccess : fail(hipErrorOutOfMemory);
}

std::optional<memory::Block> block_starting_at(const void* pointer, std::initializer_list<Kind> kinds) {
  const std::optional<memory::Block> block = memory::find(pointer);
  if (block && block->start == pointer && std::ranges::count(kinds, block->kind) > 0) return block;
  return std::nullopt;
}

// As on a GPU, this first waits for the device's work.
hipError_t release(void* pointer, std::initializer_list<Kind> kinds) {
  if (!pointer) return hipSuccess;
  const std::optional<memory::Block> block = block_starting_at(pointer, kinds);
  if (!block) return fail(hipErrorInvalidValue);
  streams::wait_for_device(block->device);
  memory::release(*block);
  return hipSuccess;
}

bool is_on_host(const memory::Block& block) { return block.kind == Kind::Pinned || block.kind == Kind::Registered; }

}  // namespace

hipError_t hipMalloc(void** pointer, size_t size) { return allocate(pointer, size, Kind::Device); }

hipError_t hipExtMallocWithFlags(void** pointer, size_t size, unsigned /*flags*/) { return hipMalloc(pointer, size); }

hipError_t hipMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  constexpr size_t alignment = 256;
  if (give(pitch, (width + alignment - 1) / alignment * alignment) != hipSuccess) return hipErrorInvalidValue;
  return hipMalloc(pointer, *pitch * height);
}

hipError_t hipMallocManaged(void** pointer, size_t size, unsigned /*flags*/) {
  return allocate(pointer, size, Kind::Managed);
}

hipError_t hipHostMalloc(void** pointer, size_t size, unsigned /*flags*/) {
  return allocate(pointer, size, Kind::Pinned);
}

hipError_t hipHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return allocate(pointer, size, Kind::Pinned);
}

hipError_t hipFree(void* pointer) { return release(pointer, {Kind::Device, Kind::Managed, Kind::Pinned}); }

// The runtime frees any kind with either call, and RCCL relies on it.
hipError_t hipHostFree(void* pointer) { return hipFree(pointer); }

// A pool keeps nothing, so there is nothing to tell one from another.
hipError_t hipMemPoolCreate(hipMemPool_t* pool, const hipMemPoolProps* /*properties*/) {
  static char any_pool;
  return give(pool, reinterpret_cast<hipMemPool_t>(&any_pool));
}

hipError_t hipMemPoolDestroy(hipMemPool_t /*pool*/) { return hipSuccess; }

hipError_t hipMemPoolSetAttribute(hipMemPool_t /*pool*/, hipMemPoolAttr /*attribute*/, void* /*value*/) {
  return hipSuccess;
}

hipError_t hipMallocAsync(void** pointer, size_t size, hipStream_t /*stream*/) { return hipMalloc(pointer, size); }

hipError_t hipMallocFromPoolAsync(void** pointer, size_t size, hipMemPool_t /*pool*/, hipStream_t /*stream*/) {
  return hipMalloc(pointer, size);
}

hipError_t hipFreeAsync(void* pointer, hipStream_t stream) {
  const std::optional<memory::Block> block = block_starting_at(pointer, {Kind::Device});
  if (!block) return fail(hipErrorInvalidValue);
  return enqueue(stream, [freed = *block] { memory::release(freed); });
}

hipError_t hipHostRegister(void* pointer, size_t size, unsigned /*flags*/) {
  if (!pointer || size == 0) return fail(hipErrorInvalidValue);
  const memory::Block block{
      .start = static_cast<u8*>(pointer), .size = size, .kind = Kind::Registered, .device = current_device()};
  return !memory::find(pointer) && memory::add(block) ? hipSuccess : fail(hipErrorHostMemoryAlreadyRegistered);
}

hipError_t hipHostUnregister(void* pointer) {
  if (!block_starting_at(pointer, {Kind::Registered})) return fail(hipErrorHostMemoryNotRegistered);
  return release(pointer, {Kind::Registered});
}

hipError_t hipHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return memory::find(on_host) ? give(on_device, on_host) : fail(hipErrorInvalidValue);
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* handle, void* pointer) {
  const std::optional<memory::Block> block = block_starting_at(pointer, {Kind::Device});
  if (!block || !handle) return fail(hipErrorInvalidValue);
  const memory::Handle own{.process = getpid(), .file = block->file, .size = block->size};
  *handle = {};
  std::memcpy(handle, &own, sizeof own);
  return hipSuccess;
}

hipError_t hipIpcOpenMemHandle(void** pointer, hipIpcMemHandle_t handle, unsigned /*flags*/) {
  u8* imported = memory::import(read_at<memory::Handle>(&handle), current_device());
  return imported ? give(pointer, imported) : fail(hipErrorInvalidHandle);
}

hipError_t hipIpcCloseMemHandle(void* pointer) { return release(pointer, {Kind::Imported}); }

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  if (free) *free = free_memory();
  if (total) *total = devices::memory_size;
  return hipSuccess;
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t* start, size_t* size, hipDeviceptr_t pointer) {
  const std::optional<memory::Block> block = memory::find(pointer);
  if (!block) return fail(hipErrorNotFound);
  if (start) *start = block->start;
  if (size) *size = block->size;
  return hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  hipPointerAttribute_t found{};
  if (const std::optional<memory::Block> block = memory::find(pointer)) {
    found.type = is_on_host(*block) ? hipMemoryTypeHost : hipMemoryTypeDevice;
    found.device = block->device;
    found.isManaged = block->kind == Kind::Managed;
    if (found.isManaged) found.type = hipMemoryTypeManaged;
    found.devicePointer = const_cast<void*>(pointer);
    if (found.type != hipMemoryTypeDevice) found.hostPointer = found.devicePointer;
  } else if (HIP_VERSION_MAJOR < 6) {
    return fail(hipErrorInvalidValue);
  }
  return give(attributes, found);
}

// These advise where memory should lie, and here it has one place.
hipError_t hipMemAdvise(const void* /*pointer*/, size_t /*size*/, hipMemoryAdvise /*advice*/, int /*device*/) {
  return hipSuccess;
}

hipError_t hipMemPrefetchAsync(const void* /*pointer*/, size_t /*size*/, int /*device*/, hipStream_t /*stream*/) {
  return hipSuccess;
}
