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

// As HIP reads the variable: the first entry that is wrong or repeated ends the list. ROCR_VISIBLE_DEVICES is left
// to the real GPUs, which it hides on Slurm.
std::vector<int> find_visible() {
  std::vector<int> chosen;
  const char* list = std::getenv("HIP_VISIBLE_DEVICES");
  if (!list) {
    chosen.resize(on_host());
    std::iota(chosen.begin(), chosen.end(), 0);
  }
  while (list) {
    char* end = nullptr;
    const long index = std::strtol(list, &end, 10);
    if (end == list || index < 0 || index >= on_host() || std::ranges::count(chosen, index) > 0) break;
    chosen.push_back(static_cast<int>(index));
    list = *end == ',' ? end + 1 : nullptr;
  }
  return chosen;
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
