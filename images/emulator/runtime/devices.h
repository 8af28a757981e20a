// The emulated GPUs of this host, and those of them that this process sees.
#pragma once

#include <string>
#include <vector>

#include "numbers.h"

namespace devices {

constexpr int compute_units = 304;
constexpr int most_threads_in_group = 1024;
constexpr u64 memory_size = u64{32} << 30;
// Of the clock that kernels read, in kHz.
constexpr int clock_rate = 100'000;

int on_host();

// For each of HIP's device numbers, the GPU's index on the host.
const std::vector<int>& visible();

// Of the GPU with this index on the host.
int pci_bus(int index);
std::string pci_address(int index);

}  // namespace devices
