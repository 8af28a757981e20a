#include "runtime/program.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "runtime/bundle.h"
#include "runtime/module.h"
#include "runtime/stop.h"

namespace program {
namespace {

constexpr std::array targets = {"gfx942", "gfx90a"};

struct Bundle {
  bool has_variables = false;
  // By device.
  std::map<int, const Module*> modules;
};

struct Named {
  const u8* bundle;
  std::string name;
};

struct Registered {
  std::recursive_mutex mutex;
  std::map<const u8*, Bundle> bundles;
  std::map<const void*, Named> by_handle;
};

// Never destroyed, for libraries remove their bundles as the process exits.
Registered& registered() {
  static auto* const registered = new Registered;
  return *registered;
}

bool is_emulated(const u8* bundle) {
  return std::ranges::any_of(targets, [&](const char* target) { return bundle::has_code_for(bundle, target); });
}

std::string choose_target() {
  if (const char* asked = std::getenv("ROCSTACK_EMULATED_GFX")) {
    if (std::ranges::count(targets, std::string(asked)) == 0) lacks(std::string("the gfx target ") + asked);
    return asked;
  }
  for (const char* target : targets) {
    const auto suits = [&](const auto& entry) {
      return bundle::has_code_for(entry.first, target) || !is_emulated(entry.first);
    };
    if (std::ranges::all_of(registered().bundles, suits)) return target;
  }
  return targets.front();
}

const Module* module_of(const Named& named, int device) {
  Bundle& bundle = registered().bundles[named.bundle];
  // Each device has its own variables. Without any, one copy serves all, which matters for RCCL's 200 MB.
  const Module*& module = bundle.modules[bundle.has_variables ? device : 0];
  if (!module) module = load_module(named.bundle, target());
  if (!module && !is_emulated(named.bundle)) {
    lacks("the gfx targets of " + named.name + ", which has code for neither gfx942 nor gfx90a");
  }
  return module;
}

}  // namespace

void add_bundle(const u8* bundle) {
  const std::scoped_lock lock(registered().mutex);
  registered().bundles[bundle];
}

void remove_bundle(const u8* bundle) {
  const std::scoped_lock lock(registered().mutex);
  registered().bundles.erase(bundle);
  std::erase_if(registered().by_handle, [&](const auto& entry) { return entry.second.bundle == bundle; });
}

void add_kernel(const u8* bundle, const void* handle, const char* name) {
  const std::scoped_lock lock(registered().mutex);
  registered().by_handle[handle] = {.bundle = bundle, .name = name};
}

void add_variable(const u8* bundle, const void* handle, const char* name) {
  const std::scoped_lock lock(registered().mutex);
  registered().by_handle[handle] = {.bundle = bundle, .name = name};
  registered().bundles[bundle].has_variables = true;
}

const std::string& target() {
  const std::scoped_lock lock(registered().mutex);
  static const auto* const target = new std::string(choose_target());
  return *target;
}

const Kernel* kernel(const void* handle, int device) {
  const std::scoped_lock lock(registered().mutex);
  const auto named = registered().by_handle.find(handle);
  if (named == registered().by_handle.end()) return nullptr;
  const Module* module = module_of(named->second, device);
  if (!module || !module->kernels.contains(named->second.name)) return nullptr;
  return &module->kernels.at(named->second.name);
}

std::span<u8> variable(const void* handle, int device) {
  const std::scoped_lock lock(registered().mutex);
  const auto named = registered().by_handle.find(handle);
  if (named == registered().by_handle.end()) return {};
  const Module* module = module_of(named->second, device);
  if (!module || !module->symbols.contains(named->second.name)) return {};
  return module->symbols.at(named->second.name);
}

}  // namespace program
