#include "runtime/devices.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "runtime/stop.h"

namespace devices {
namespace {

// Each has a PCI bus of its own.
constexpr int most_on_host = 64;

// As the runtime reads such a list: the first entry that is wrong or repeated ends it.
std::vector<int> chosen_by(const char* variable, const std::vector<int>& all) {
  const char* list = std::getenv(variable);
  if (!list) return all;
  std::vector<int> chosen;
  while (true) {
    char* end = nullptr;
    const u64 number = std::strtoul(list, &end, 10);
    if (end == list || number >= all.size() || std::ranges::count(chosen, all[number]) > 0) return chosen;
    chosen.push_back(all[number]);
    if (*end != ',') return chosen;
    list = end + 1;
  }
}

int count_on_host() {
  // rocstack sets the first. The others are for a launcher that was started by hand, in a shell.
  long count = 1;
  for (const char* variable :
       {"ROCSTACK_GPU_COUNT", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "LOCAL_WORLD_SIZE"}) {
    if (const char* value = std::getenv(variable)) count = std::max(count, std::strtol(value, nullptr, 10));
  }
  if (count > most_on_host) lacks("more than " + std::to_string(most_on_host) + " GPUs on a host");
  return static_cast<int>(count);
}

std::vector<int> find_visible() {
  std::vector<int> all(on_host());
  std::iota(all.begin(), all.end(), 0);
  return chosen_by("HIP_VISIBLE_DEVICES", chosen_by("ROCR_VISIBLE_DEVICES", all));
}

}  // namespace

int on_host() {
  static const int count = count_on_host();
  return count;
}

const std::vector<int>& visible() {
  static const auto* const indices = new std::vector<int>(find_visible());
  return *indices;
}

int pci_bus(int index) { return 0xb0 + index; }

std::string pci_address(int index) {
  std::array<char, 24> text{};
  std::snprintf(text.data(), text.size(), "0000:%02x:00.0", pci_bus(index));
  return text.data();
}

}  // namespace devices
