// HIP's calls that count, choose and describe devices.
#include "runtime/devices.h"

#include <strings.h>

#include <cstdio>
#include <string>

#include "api/call.h"
#include "runtime/program.h"
#include "runtime/targets.h"

namespace {

thread_local int chosen_device = 0;

int device_count() { return static_cast<int>(devices::visible().size()); }

hipError_t give_text(char* place, int size, const std::string& text) {
  if (!place || size <= 0) return fail(hipErrorInvalidValue);
  std::snprintf(place, size, "%s", text.c_str());
  return hipSuccess;
}

std::string device_name() { return "Emulated " + program::target(); }

hipDeviceProp_t properties_of(int device) {
  const targets::Target& target = targets::named(program::target());
  hipDeviceProp_t properties{};
  std::snprintf(properties.name, sizeof properties.name, "%s", device_name().c_str());
  std::snprintf(properties.gcnArchName, sizeof properties.gcnArchName, "%s:sramecc+:xnack-", target.name);
  properties.major = 9;
  properties.minor = target.minor;
#if HIP_VERSION_MAJOR < 6
  properties.gcnArch = 900 + 10 * target.minor + target.step;
#endif
  properties.pciBusID = devices::pci_bus(devices::visible()[device]);
  properties.multiProcessorCount = devices::compute_units;
  properties.warpSize = 64;
  properties.maxThreadsPerBlock = devices::most_threads_in_group;
  properties.maxThreadsPerMultiProcessor = devices::most_threads_in_group;
  for (int axis = 0; axis < 3; axis++) {
    properties.maxThreadsDim[axis] = devices::most_threads_in_group;
    properties.maxGridSize[axis] = axis == 0 ? INT32_MAX : 65536;
  }
  properties.regsPerBlock = 65536;
  // Nothing here has these sizes, but programs divide by them.
  properties.totalConstMem = INT32_MAX;
  properties.memPitch = INT32_MAX;
  properties.l2CacheSize = 4 << 20;
  properties.memoryClockRate = 1'300'000;
  properties.memoryBusWidth = 8192;
  properties.textureAlignment = 256;
  properties.clockRate = devices::clock_rate;
  properties.clockInstructionRate = devices::clock_rate;
  properties.totalGlobalMem = devices::memory_size;
  properties.sharedMemPerBlock = target.shared_memory_size;
  properties.maxSharedMemoryPerMultiProcessor = target.shared_memory_size;
  properties.canMapHostMemory = 1;
  properties.concurrentKernels = 1;
  properties.managedMemory = 1;
  properties.concurrentManagedAccess = 1;
  properties.directManagedMemAccessFromHost = 1;
  properties.isLargeBar = 1;
  return properties;
}

int attribute_of(hipDeviceAttribute_t attribute, const hipDeviceProp_t& properties) {
  switch (attribute) {
    case hipDeviceAttributeComputeCapabilityMajor: return properties.major;
    case hipDeviceAttributeComputeCapabilityMinor: return properties.minor;
    case hipDeviceAttributePciBusId: return properties.pciBusID;
    case hipDeviceAttributeMultiprocessorCount:
    case hipDeviceAttributePhysicalMultiProcessorCount: return properties.multiProcessorCount;
    case hipDeviceAttributeWarpSize: return properties.warpSize;
    case hipDeviceAttributeMaxThreadsPerBlock:
    case hipDeviceAttributeMaxThreadsPerMultiProcessor:
    case hipDeviceAttributeMaxBlockDimX:
    case hipDeviceAttributeMaxBlockDimY:
    case hipDeviceAttributeMaxBlockDimZ: return properties.maxThreadsPerBlock;
    case hipDeviceAttributeMaxGridDimX: return properties.maxGridSize[0];
    case hipDeviceAttributeMaxGridDimY:
    case hipDeviceAttributeMaxGridDimZ: return properties.maxGridSize[1];
    case hipDeviceAttributeMaxRegistersPerBlock: return properties.regsPerBlock;
    case hipDeviceAttributeTotalConstantMemory: return static_cast<int>(properties.totalConstMem);
    case hipDeviceAttributeL2CacheSize: return properties.l2CacheSize;
    case hipDeviceAttributeMemoryClockRate: return properties.memoryClockRate;
    case hipDeviceAttributeMemoryBusWidth: return properties.memoryBusWidth;
    case hipDeviceAttributeClockRate:
    case hipDeviceAttributeClockInstructionRate:
    case hipDeviceAttributeWallClockRate: return properties.clockRate;
    case hipDeviceAttributeMaxSharedMemoryPerBlock:
    case hipDeviceAttributeSharedMemPerBlockOptin:
    case hipDeviceAttributeMaxSharedMemoryPerMultiprocessor: return static_cast<int>(properties.sharedMemPerBlock);
    case hipDeviceAttributeCanMapHostMemory:
    case hipDeviceAttributeConcurrentKernels:
    case hipDeviceAttributeManagedMemory:
    case hipDeviceAttributeConcurrentManagedAccess:
    case hipDeviceAttributeDirectManagedMemAccessFromHost:
    case hipDeviceAttributeFineGrainSupport:
    case hipDeviceAttributeIsLargeBar: return 1;
    // The rest are features that these GPUs do not have, such as textures and virtual memory.
    default: return 0;
  }
}

}  // namespace

int current_device() { return chosen_device; }

bool is_device(int device) { return device >= 0 && device < device_count(); }

hipError_t hipInit(unsigned /*flags*/) { return hipSuccess; }

hipError_t hipRuntimeGetVersion(int* version) { return give(version, HIP_VERSION); }

hipError_t hipDriverGetVersion(int* version) { return give(version, HIP_VERSION); }

hipError_t hipGetDeviceCount(int* count) {
  const hipError_t result = give(count, device_count());
  return device_count() == 0 ? fail(hipErrorNoDevice) : result;
}

hipError_t hipGetDevice(int* device) { return give(device, chosen_device); }

hipError_t hipSetDevice(int device) {
  if (!is_device(device)) return fail(hipErrorInvalidDevice);
  chosen_device = device;
  return hipSuccess;
}

hipError_t hipDeviceGet(hipDevice_t* device, int ordinal) {
  return is_device(ordinal) ? give(device, ordinal) : fail(hipErrorInvalidDevice);
}

// A context is only a name for its device.
hipError_t hipCtxGetCurrent(hipCtx_t* context) {
  return give(context, reinterpret_cast<hipCtx_t>(u64{1} + chosen_device));
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  return is_device(device) ? give(properties, properties_of(device)) : fail(hipErrorInvalidDevice);
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  return is_device(device) ? give(value, attribute_of(attribute, properties_of(device))) : fail(hipErrorInvalidDevice);
}

hipError_t hipDeviceGetName(char* name, int size, hipDevice_t device) {
  return is_device(device) ? give_text(name, size, device_name()) : fail(hipErrorInvalidDevice);
}

hipError_t hipDeviceTotalMem(size_t* size, hipDevice_t device) {
  return is_device(device) ? give(size, devices::memory_size) : fail(hipErrorInvalidDevice);
}

hipError_t hipDeviceGetPCIBusId(char* address, int size, int device) {
  if (!is_device(device)) return fail(hipErrorInvalidDevice);
  return give_text(address, size, devices::pci_address(devices::visible()[device]));
}

hipError_t hipDeviceGetByPCIBusId(int* found, const char* address) {
  for (int device = 0; address && device < device_count(); device++) {
    if (strcasecmp(address, devices::pci_address(devices::visible()[device]).c_str()) == 0) return give(found, device);
  }
  return fail(hipErrorInvalidValue);
}

hipError_t hipDeviceCanAccessPeer(int* can, int device, int peer) {
  return is_device(device) && is_device(peer) ? give(can, device != peer) : fail(hipErrorInvalidDevice);
}

// All memory is within every device's reach already.
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  return is_device(peer) && peer != chosen_device ? hipSuccess : fail(hipErrorInvalidDevice);
}

hipError_t hipDeviceDisablePeerAccess(int peer) { return hipDeviceEnablePeerAccess(peer, 0); }

hipError_t hipDeviceSynchronize() {
  streams::wait_for_device(chosen_device);
  return hipSuccess;
}

hipError_t hipDeviceReset() { return hipDeviceSynchronize(); }

// These tune what has no counterpart here.
hipError_t hipSetDeviceFlags(unsigned /*flags*/) { return hipSuccess; }

hipError_t hipDeviceSetLimit(hipLimit_t /*limit*/, size_t /*value*/) { return hipSuccess; }
