#include "runtime/metadata.h"

#include <amd_comgr/amd_comgr.h>

#include <memory>

#include "runtime/stop.h"

namespace {

void require(amd_comgr_status_t status) {
  if (status != AMD_COMGR_STATUS_SUCCESS) lacks("a reader for this code object's metadata");
}

// A map, a list or a scalar.
class Node {
 public:
  explicit Node(amd_comgr_metadata_node_t node) : node_(node) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() { amd_comgr_destroy_metadata(node_); }

  [[nodiscard]] std::string text(const char* key) const {
    amd_comgr_metadata_node_t found;
    require(amd_comgr_metadata_lookup(node_, key, &found));
    const Node value(found);
    size_t size = 0;
    require(amd_comgr_get_metadata_string(found, &size, nullptr));
    std::string text(size, '\0');
    require(amd_comgr_get_metadata_string(found, &size, text.data()));
    text.pop_back();
    return text;
  }

  [[nodiscard]] u64 number(const char* key) const { return std::stoull(text(key)); }

  // A list that is empty is left out.
  [[nodiscard]] std::vector<std::unique_ptr<Node>> list(const char* key) const {
    std::vector<std::unique_ptr<Node>> items;
    amd_comgr_metadata_node_t found;
    if (amd_comgr_metadata_lookup(node_, key, &found) != AMD_COMGR_STATUS_SUCCESS) return items;
    const Node list(found);
    size_t size = 0;
    require(amd_comgr_get_metadata_list_size(found, &size));
    for (size_t index = 0; index < size; index++) {
      amd_comgr_metadata_node_t item;
      require(amd_comgr_index_list_metadata(found, index, &item));
      items.push_back(std::make_unique<Node>(item));
    }
    return items;
  }

 private:
  amd_comgr_metadata_node_t node_;
};

}  // namespace

std::vector<Kernel> read_kernels(std::span<const u8> code_object) {
  amd_comgr_data_t data;
  amd_comgr_metadata_node_t root;
  require(amd_comgr_create_data(AMD_COMGR_DATA_KIND_EXECUTABLE, &data));
  require(amd_comgr_set_data(data, code_object.size(), reinterpret_cast<const char*>(code_object.data())));
  require(amd_comgr_get_data_metadata(data, &root));
  std::vector<Kernel> kernels;
  for (const auto& described : Node(root).list("amdhsa.kernels")) {
    Kernel& kernel = kernels.emplace_back();
    kernel.name = described->text(".name");
    kernel.most_threads = described->number(".max_flat_workgroup_size");
    for (const auto& argument : described->list(".args")) {
      kernel.arguments.push_back({.kind = argument->text(".value_kind"),
                                  .offset = argument->number(".offset"),
                                  .size = argument->number(".size")});
    }
  }
  amd_comgr_release_data(data);
  return kernels;
}
