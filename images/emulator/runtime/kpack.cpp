#include "runtime/kpack.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>

#include "runtime/kpack_archive.h"
#include "runtime/module.h"
#include "runtime/stop.h"
#include "runtime/targets.h"

namespace kpack {
namespace {

using Names = std::vector<std::string>;

struct Wrapper {
  u32 magic;
  u32 version;
  // The section .rocm_kpack_ref.
  const u8* reference;
  u32 index;
};

// What a wrapper asks for.
struct Request {
  std::string binary;
  std::string key;
  Names search_paths;
};

bool is_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value && *value && *value != '0';
}

Names paths_in(const char* variable) {
  const char* list = std::getenv(variable);
  std::istringstream items(list ? list : "");
  Names paths;
  for (std::string path; std::getline(items, path, ':');) {
    if (!path.empty()) paths.push_back(path);
  }
  return paths;
}

struct Mapping {
  u64 end = 0;
  std::string file;
};

// The kernel names a file with its links followed, and search paths start from there.
Mapping mapping_of(const u8* place) {
  const auto address = reinterpret_cast<u64>(place);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    char* dash = nullptr;
    const u64 start = std::strtoull(line.c_str(), &dash, 16);
    const u64 end = std::strtoull(dash + 1, nullptr, 16);
    if (address < start || address >= end) continue;
    return {.end = end, .file = line.substr(std::min(line.find('/'), line.size()))};
  }
  return {};
}

Request request_of(const u8* bytes) {
  const auto wrapper = read_at<Wrapper>(bytes);
  const Mapping mapping = mapping_of(wrapper.reference);
  // The wrapper does not say how long the reference is.
  const u64 readable = mapping.end == 0 ? 0 : mapping.end - reinterpret_cast<u64>(wrapper.reference);
  const msgpack::Value reference = msgpack::parse({wrapper.reference, readable}).value_or(msgpack::Value{});
  Request request;
  request.binary = mapping_of(bytes).file;
  request.key = reference["kernel_name"].text + "#" + std::to_string(wrapper.index);
  for (const msgpack::Value& path : reference["kpack_search_paths"].items) request.search_paths.push_back(path.text);
  return request;
}

// The names under which an archive may list code that runs on the target, the best first.
Names spellings_of(const std::string& target) {
  Names spellings;
  for (const std::string& processor : targets::with_generic(target)) {
    for (const char* features : {":sramecc+:xnack-", ":sramecc+", ":xnack-", ""}) {
      spellings.push_back(processor + features);
    }
  }
  return spellings;
}

Names archive_paths(const Request& request, const std::string& target) {
  Names paths = paths_in("ROCM_KPACK_PATH");
  if (!paths.empty()) return paths;
  paths = paths_in("ROCM_KPACK_PATH_PREFIX");
  constexpr std::string_view placeholder = "@GFXARCH@";
  for (const std::string& search_path : request.search_paths) {
    const auto whole = std::filesystem::path(request.binary).parent_path() / search_path;
    std::error_code error;
    const std::string resolved = std::filesystem::weakly_canonical(whole, error);
    const std::string path = error ? whole.string() : resolved;
    const size_t place = path.find(placeholder);
    if (place == std::string::npos) {
      paths.push_back(path);
      continue;
    }
    for (const std::string& spelling : spellings_of(target)) {
      paths.push_back(std::string(path).replace(place, placeholder.size(), spelling));
    }
  }
  return paths;
}

// With neither an archive nor a problem, there is no such file.
struct Opened {
  std::unique_ptr<Archive> archive;
  std::string problem;
};

// A library has a wrapper for each of its source files, so each archive is opened once and stays open.
const Opened& open_once(const std::string& path) {
  static std::mutex mutex;
  static auto* const by_path = new std::map<std::string, Opened>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = by_path->try_emplace(path);
  Opened& opened = entry->second;
  if (!is_new) return opened;
  std::error_code ignored;
  const bool is_there = std::filesystem::is_regular_file(path, ignored);
  if (is_on("ROCM_KPACK_DEBUG")) std::fprintf(stderr, "kpack: %s %s\n", is_there ? "opening" : "no", path.c_str());
  try {
    if (is_there) opened.archive = std::make_unique<Archive>(path);
  } catch (const Unreadable& error) {
    opened.problem = error.what();
  }
  return opened;
}

struct Place {
  std::string path;
  std::string spelling;
};

// One target's code may be spread over several archives. One that cannot be opened is passed over.
std::optional<Place> find_code(const Request& request, const std::string& target) {
  if (is_on("ROCM_KPACK_DISABLE") || request.search_paths.empty()) return std::nullopt;
  const Names paths = archive_paths(request, target);
  for (const std::string& spelling : spellings_of(target)) {
    for (const std::string& path : paths) {
      const Archive* archive = open_once(path).archive.get();
      if (archive && archive->has(request.key, spelling)) return Place{.path = path, .spelling = spelling};
    }
  }
  return std::nullopt;
}

std::string damage(const std::string& path, const std::string& problem) {
  return "The archive " + path + " is unreadable: " + problem;
}

std::string why_not_found(const Request& request, const std::string& target) {
  const std::string code = "The " + target + " code of " + request.binary;
  if (is_on("ROCM_KPACK_DISABLE")) return code + " is in an archive, and ROCM_KPACK_DISABLE is set";
  if (request.search_paths.empty()) return "The section .rocm_kpack_ref of " + request.binary + " is malformed";
  Names present;
  std::string absent;
  for (const std::string& path : archive_paths(request, target)) {
    const Opened& opened = open_once(path);
    if (!opened.problem.empty()) return damage(path, opened.problem);
    // The other spellings are rare, and would hide the usual one.
    const bool is_usual = path.find(":sramecc") == std::string::npos && path.find(":xnack") == std::string::npos &&
                          path.find("-generic") == std::string::npos;
    if (opened.archive) present.push_back(path);
    if (!opened.archive && is_usual) absent += (absent.empty() ? "" : ", ") + path;
  }
  if (!present.empty()) return code + " is not in " + present.front() + ", under the key " + request.key;
  return code + " is in a .kpack archive that is not found: " + absent;
}

}  // namespace

bool is_wrapper(const u8* bytes) { return std::memcmp(bytes, "HIPK", 4) == 0; }

bool has_code_for(const u8* wrapper, const std::string& target) {
  return find_code(request_of(wrapper), target).has_value();
}

std::vector<u8> code_object(const u8* wrapper, const std::string& target) {
  const Request request = request_of(wrapper);
  const std::optional<Place> place = find_code(request, target);
  if (!place) gpu_fault(why_not_found(request, target));
  try {
    std::vector<u8> bytes = open_once(place->path).archive->unpack(request.key, place->spelling);
    if (!is_whole_code_object(bytes) || !is_built_for(bytes.data(), target)) {
      throw Unreadable(request.key + " is not a whole code object for " + target);
    }
    return bytes;
  } catch (const Unreadable& error) {
    gpu_fault(damage(place->path, error.what()));
  }
}

}  // namespace kpack
