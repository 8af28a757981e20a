// What RCCL asks about the machine outside HIP: ROCm SMI's calls, and the PCI tree. Every GPU is joined to
// every other by XGMI.
#include <rocm_smi/rocm_smi.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "runtime/devices.h"

namespace {

// sysfs knows nothing of these GPUs, so RCCL is given their part of its topology file.
std::string write_topology() {
  const int file = memfd_create("emulated topology", MFD_CLOEXEC);
  dprintf(file, R"(<system version="2"><cpu numaid="0" affinity="ffffffff" arch="x86_64" vendor="AuthenticAMD")"
                R"( familyid="175" modelid="17">)");
  // RCCL asks HIP for a GPU's target only if this file names none.
  const char* target = std::getenv("ROCSTACK_EMULATED_TOPOLOGY_GFX");
  const std::string gpu = target && *target ? R"(<gpu gcn=")" + std::string(target) + R"("/>)" : "";
  for (int index = 0; index < devices::on_host(); index++) {
    dprintf(file,
            R"(<pci busid="%s" class="0x120000" vendor="0x1002" device="0x74a1" subsystem_vendor="0x1002")"
            R"( subsystem_device="0x74a1" link_speed="32.0 GT/s PCIe" link_width="16">%s</pci>)",
            devices::pci_address(index).c_str(), gpu.c_str());
  }
  dprintf(file, "</cpu></system>\n");
  return "/proc/self/fd/" + std::to_string(file);
}

__attribute__((constructor)) void prepare_process() {
  setenv("NCCL_TOPO_FILE", write_topology().c_str(), 1);
  setenv("RCCL_USE_ROCM_SMI_LIB", "1", 1);
  // Each channel is a group that one thread here has to run, so more are only slower.
  setenv("NCCL_MAX_NCHANNELS", "2", 0);
  // Each block of device memory is an open file.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

template <class T, class Value>
rsmi_status_t answer(T* place, Value value) {
  if (!place) return RSMI_STATUS_INVALID_ARGS;
  *place = value;
  return RSMI_STATUS_SUCCESS;
}

}  // namespace

rsmi_status_t rsmi_init(u64 /*flags*/) { return RSMI_STATUS_SUCCESS; }

rsmi_status_t rsmi_shut_down() { return RSMI_STATUS_SUCCESS; }

rsmi_status_t rsmi_status_string(rsmi_status_t status, const char** text) {
  return answer(text, status == RSMI_STATUS_SUCCESS ? "success" : "not supported on an emulated GPU");
}

rsmi_status_t rsmi_version_get(rsmi_version_t* version) {
  return answer(version, rsmi_version_t{.major = 0, .minor = 0, .patch = 0, .build = "emulated"});
}

rsmi_status_t rsmi_num_monitor_devices(u32* count) { return answer(count, devices::on_host()); }

rsmi_status_t rsmi_dev_pci_id_get(u32 index, u64* id) {
  return answer(id, devices::pci_bus(static_cast<int>(index)) << 8);
}

// RCCL warns of firmware that is older than this.
rsmi_status_t rsmi_dev_firmware_version_get(u32 /*index*/, rsmi_fw_block_t /*block*/, u64* version) {
  return answer(version, 192);
}

rsmi_status_t rsmi_topo_get_link_type(u32 /*from*/, u32 /*to*/, u64* hops, RSMI_IO_LINK_TYPE* type) {
  answer(hops, 1);
  return answer(type, RSMI_IOLINK_TYPE_XGMI);
}

// The weight of one XGMI hop.
rsmi_status_t rsmi_topo_get_link_weight(u32 /*from*/, u32 /*to*/, u64* weight) { return answer(weight, 15); }

// In MB/s. RCCL takes the ratio as the number of links.
rsmi_status_t rsmi_minmax_bandwidth_get(u32 /*from*/, u32 /*to*/, u64* least, u64* most) {
  answer(least, 50'000);
  return answer(most, 50'000);
}
