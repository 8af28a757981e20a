#include "runtime/program.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>

#include "runtime/bundle.h"
#include "runtime/kpack.h"
#include "runtime/module.h"
#include "runtime/stop.h"
#include "runtime/targets.h"

namespace program {
namespace {

using Targets = std::vector<std::string>;

Targets emulated_targets() {
  Targets names;
  for (const targets::Target& target : targets::all) names.emplace_back(target.name);
  return names;
}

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

bool has_code_for(const u8* bundle, const std::string& target) {
  return kpack::is_wrapper(bundle) ? kpack::has_code_for(bundle, target) : bundle::has_code_for(bundle, target);
}

bool has_code_for_any(const u8* bundle, const Targets& targets) {
  return std::ranges::any_of(targets, [&](const std::string& target) { return has_code_for(bundle, target); });
}

Targets allowed_targets() {
  const char* list = std::getenv("ROCSTACK_EMULATED_GFX");
  if (!list || !*list) return emulated_targets();
  Targets allowed;
  std::istringstream items(list);
  for (std::string target; std::getline(items, target, ',');) {
    if (std::ranges::count(emulated_targets(), target) == 0) lacks("the gfx target " + target);
    allowed.push_back(target);
  }
  return allowed;
}

std::string choose_target() {
  const Targets allowed = allowed_targets();
  for (const std::string& target : allowed) {
    const auto suits = [&](const auto& entry) {
      return has_code_for(entry.first, target) || !has_code_for_any(entry.first, allowed);
    };
    if (std::ranges::all_of(registered().bundles, suits)) return target;
  }
  return allowed.front();
}

const Module* load(const Named& named) {
  const bool has_code = has_code_for(named.bundle, target());
  if (!has_code && has_code_for_any(named.bundle, allowed_targets())) {
    lacks("a change from " + target() + " to the target of " + named.name + ". Choose one with ROCSTACK_EMULATED_GFX");
  }
  if (kpack::is_wrapper(named.bundle)) return load_module(kpack::code_object(named.bundle, target()).data(), target());
  if (!has_code && !has_code_for_any(named.bundle, emulated_targets())) {
    lacks("the gfx targets of " + named.name + ". It runs gfx90a, gfx942 and gfx950, with XNACK off");
  }
  return load_module(named.bundle, target());
}

const Module* module_of(const Named& named, int device) {
  Bundle& bundle = registered().bundles[named.bundle];
  // Each device has its own variables. Without any, one copy serves all, which matters for RCCL's 200 MB.
  const Module*& module = bundle.modules[bundle.has_variables ? device : 0];
  if (!module) module = load(named);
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
