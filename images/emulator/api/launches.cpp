// HIP's calls that register, load and launch kernels.
#include <algorithm>
#include <fstream>
#include <iterator>

#include "api/call.h"
#include "isa/execute.h"
#include "runtime/devices.h"
#include "runtime/kpack.h"
#include "runtime/module.h"
#include "runtime/program.h"
#include "runtime/targets.h"

namespace {

struct Configuration {
  dim3 groups;
  dim3 threads;
  size_t shared_size = 0;
  hipStream_t stream = nullptr;
};

// `kernel<<<...>>>(...)` pushes one, computes its arguments, which may launch too, and pops it.
thread_local std::vector<Configuration> configurations;

u32 room_for_dynamic_shared(const Kernel& kernel) {
  return targets::named(kernel.target).shared_memory_size - kernel.descriptor->shared_size;
}

bool is_possible(const Kernel& kernel, const Configuration& configuration) {
  const auto volume = [](dim3 extent) { return static_cast<double>(extent.x) * extent.y * extent.z; };
  return volume(configuration.groups) > 0 && volume(configuration.threads) > 0 &&
         volume(configuration.threads) <= static_cast<double>(kernel.most_threads) &&
         configuration.shared_size <= room_for_dynamic_shared(kernel);
}

// `values` points to each argument in turn.
std::vector<u8> pack_arguments(const Kernel& kernel, void* const* values) {
  std::vector<u8> packed;
  for (const Argument& argument : kernel.arguments) {
    if (argument.is_hidden()) continue;
    packed.resize(argument.offset + argument.size);
    std::memcpy(&packed[argument.offset], *values++, argument.size);
  }
  return packed;
}

// `extra` is a list of keys and values, in which the arguments are packed already.
std::vector<u8> packed_in(void* const* extra) {
  const u8* start = nullptr;
  size_t size = 0;
  for (; *extra != HIP_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == HIP_LAUNCH_PARAM_BUFFER_POINTER) start = static_cast<const u8*>(extra[1]);
    if (*extra == HIP_LAUNCH_PARAM_BUFFER_SIZE) size = *static_cast<const size_t*>(extra[1]);
  }
  return {start, start + (start ? size : 0)};
}

hipError_t launch(const Kernel& kernel, const Configuration& configuration, std::vector<u8> arguments) {
  if (!is_possible(kernel, configuration)) return fail(hipErrorInvalidConfiguration);
  if (!kernel.arguments.empty()) arguments.resize(kernel.arguments.back().offset + kernel.arguments.back().size);
  const dim3 groups = configuration.groups;
  const dim3 threads = configuration.threads;
  const Launch launch{.kernel = &kernel,
                      .groups = {groups.x, groups.y, groups.z},
                      .threads = {threads.x, threads.y, threads.z},
                      .dynamic_shared_size = static_cast<u32>(configuration.shared_size),
                      .arguments = std::move(arguments)};
  return enqueue(configuration.stream, [launch] { execute(launch); });
}

const Module* module_from(hipModule_t handle) { return reinterpret_cast<const Module*>(handle); }

}  // namespace

// The compiler calls these four as a program or library starts and ends. No header declares them.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" const u8* __hipRegisterFatBinary(const void* wrapper) {
  // The wrapper is a magic number and a version, and then the bundle's address.
  const auto* bytes = static_cast<const u8*>(wrapper);
  const u8* bundle = kpack::is_wrapper(bytes) ? bytes : read_at<const u8*>(bytes + 8);
  program::add_bundle(bundle);
  return bundle;
}

extern "C" void __hipUnregisterFatBinary(const u8* bundle) { program::remove_bundle(bundle); }

extern "C" void __hipRegisterFunction(const u8* bundle, const void* handle, char* /*host_name*/, const char* name) {
  program::add_kernel(bundle, handle, name);
}

extern "C" void __hipRegisterVar(const u8* bundle, const void* handle, char* /*host_name*/, const char* name) {
  program::add_variable(bundle, handle, name);
}

hipError_t __hipPushCallConfiguration(dim3 groups, dim3 threads, size_t shared_size, hipStream_t stream) {
  configurations.push_back({groups, threads, shared_size, stream});
  return hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* groups, dim3* threads, size_t* shared_size, hipStream_t* stream) {
  if (configurations.empty()) return fail(hipErrorInvalidConfiguration);
  *groups = configurations.back().groups;
  *threads = configurations.back().threads;
  *shared_size = configurations.back().shared_size;
  *stream = configurations.back().stream;
  configurations.pop_back();
  return hipSuccess;
}
// NOLINTEND(bugprone-reserved-identifier)

hipError_t hipLaunchKernel(const void* function, dim3 groups, dim3 threads, void** values, size_t shared_size,
                           hipStream_t handle) {
  const Stream* stream = stream_of(handle);
  if (!stream) return fail(hipErrorInvalidHandle);
  const Kernel* kernel = program::kernel(function, streams::device_of(stream));
  if (!kernel) return fail(hipErrorInvalidDeviceFunction);
  return launch(*kernel, {groups, threads, shared_size, handle}, pack_arguments(*kernel, values));
}

hipError_t hipExtLaunchKernel(const void* function, dim3 groups, dim3 threads, void** values, size_t shared_size,
                              hipStream_t stream, hipEvent_t before, hipEvent_t after, int /*flags*/) {
  hipError_t result = before ? hipEventRecord(before, stream) : hipSuccess;
  if (result == hipSuccess) result = hipLaunchKernel(function, groups, threads, values, shared_size, stream);
  return result == hipSuccess && after ? hipEventRecord(after, stream) : result;
}

hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, const void* function) {
  const Kernel* kernel = program::kernel(function, current_device());
  if (!kernel) return fail(hipErrorInvalidDeviceFunction);
  hipFuncAttributes found{};
  found.sharedSizeBytes = kernel->descriptor->shared_size;
  found.localSizeBytes = kernel->descriptor->scratch_size;
  found.maxThreadsPerBlock = static_cast<int>(kernel->most_threads);
  found.maxDynamicSharedSizeBytes = static_cast<int>(room_for_dynamic_shared(*kernel));
  return give(attributes, found);
}

// A kernel here always gets all of the shared memory.
hipError_t hipFuncSetAttribute(const void* /*function*/, hipFuncAttribute /*attribute*/, int /*value*/) {
  return hipSuccess;
}

hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* groups, const void* /*function*/, int /*threads*/,
                                                        size_t /*shared_size*/) {
  return give(groups, 1);
}

hipError_t hipOccupancyMaxPotentialBlockSize(int* groups, int* threads, const void* function, size_t /*shared_size*/,
                                             int limit) {
  const Kernel* kernel = program::kernel(function, current_device());
  if (!kernel) return fail(hipErrorInvalidDeviceFunction);
  const int most = static_cast<int>(kernel->most_threads);
  const hipError_t result = give(threads, limit > 0 ? std::min(limit, most) : most);
  return result == hipSuccess ? give(groups, devices::compute_units) : result;
}

hipError_t hipModuleLoadData(hipModule_t* handle, const void* image) {
  if (!image) return fail(hipErrorInvalidValue);
  const Module* module = load_module(static_cast<const u8*>(image), program::target());
  if (!module) return fail(hipErrorNoBinaryForGpu);
  return give(handle, reinterpret_cast<hipModule_t>(const_cast<Module*>(module)));
}

hipError_t hipModuleLoad(hipModule_t* handle, const char* path) {
  std::ifstream file(path, std::ios::binary);
  const std::string image(std::istreambuf_iterator<char>(file), {});
  return image.empty() ? fail(hipErrorFileNotFound) : hipModuleLoadData(handle, image.data());
}

// Its instructions have been decoded by their addresses, so it stays.
hipError_t hipModuleUnload(hipModule_t handle) { return handle ? hipSuccess : fail(hipErrorInvalidHandle); }

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t handle, const char* name) {
  if (!handle || !name || !module_from(handle)->kernels.contains(name)) return fail(hipErrorNotFound);
  return give(function, reinterpret_cast<hipFunction_t>(const_cast<Kernel*>(&module_from(handle)->kernels.at(name))));
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t* address, size_t* size, hipModule_t handle, const char* name) {
  if (!handle || !name || !module_from(handle)->symbols.contains(name)) return fail(hipErrorNotFound);
  const std::span<u8> variable = module_from(handle)->symbols.at(name);
  if (address) *address = variable.data();
  if (size) *size = variable.size();
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned groups_x, unsigned groups_y, unsigned groups_z,
                                 unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_size,
                                 hipStream_t stream, void** values, void** extra) {
  if (!function) return fail(hipErrorInvalidHandle);
  const Kernel& kernel = *reinterpret_cast<const Kernel*>(function);
  return launch(kernel, {{groups_x, groups_y, groups_z}, {threads_x, threads_y, threads_z}, shared_size, stream},
                extra ? packed_in(extra) : pack_arguments(kernel, values));
}
