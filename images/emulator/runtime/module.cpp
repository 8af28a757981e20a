#include "runtime/module.h"

#include <elf.h>

#include <algorithm>

#include "runtime/bundle.h"
#include "runtime/memory.h"
#include "runtime/metadata.h"
#include "runtime/stop.h"
#include "runtime/targets.h"

namespace {

class Elf {
 public:
  explicit Elf(const u8* bytes) : bytes_(bytes), header_(read_at<Elf64_Ehdr>(bytes)) {}

  [[nodiscard]] std::span<const Elf64_Phdr> segments() const {
    return array<Elf64_Phdr>(header_.e_phoff, header_.e_phnum);
  }
  [[nodiscard]] std::span<const Elf64_Shdr> sections() const {
    return array<Elf64_Shdr>(header_.e_shoff, header_.e_shnum);
  }
  template <class T>
  [[nodiscard]] std::span<const T> entries(const Elf64_Shdr& section) const {
    return array<T>(section.sh_offset, section.sh_size / sizeof(T));
  }

  // The linker puts the section headers last.
  [[nodiscard]] std::span<const u8> whole() const { return {bytes_, header_.e_shoff + sections().size_bytes()}; }

 private:
  template <class T>
  [[nodiscard]] std::span<const T> array(u64 offset, u64 count) const {
    return {reinterpret_cast<const T*>(bytes_ + offset), count};
  }

  const u8* bytes_;
  Elf64_Ehdr header_;
};

u8* copy_segments(const Elf& elf) {
  u64 size = 0;
  for (const Elf64_Phdr& segment : elf.segments()) size = std::max(size, segment.p_vaddr + segment.p_memsz);
  u8* base = memory::allocate(size, memory::Kind::Internal, 0);
  if (!base) lacks("the memory to load a code object");
  for (const Elf64_Phdr& segment : elf.segments()) {
    if (segment.p_type != PT_LOAD) continue;
    std::memcpy(base + segment.p_vaddr, &elf.whole()[segment.p_offset], segment.p_filesz);
  }
  return base;
}

void relocate(const Elf& elf, const Elf64_Shdr& section, u8* base) {
  constexpr u32 absolute64 = 3;
  constexpr u32 relative64 = 13;
  const auto symbols = elf.entries<Elf64_Sym>(elf.sections()[section.sh_link]);
  for (const Elf64_Rela& relocation : elf.entries<Elf64_Rela>(section)) {
    const u32 type = ELF64_R_TYPE(relocation.r_info);
    const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
    if (type != relative64 && (type != absolute64 || symbol.st_shndx == SHN_UNDEF)) {
      lacks("relocations of type " + std::to_string(type));
    }
    const u8* value = base + symbol.st_value + relocation.r_addend;
    std::memcpy(base + relocation.r_offset, static_cast<const void*>(&value), sizeof value);
  }
}

void add_symbols(const Elf& elf, const Elf64_Shdr& section, u8* base, Module& module) {
  const auto names = elf.entries<char>(elf.sections()[section.sh_link]);
  for (const Elf64_Sym& symbol : elf.entries<Elf64_Sym>(section)) {
    module.symbols[&names[symbol.st_name]] = {base + symbol.st_value, symbol.st_size};
  }
}

std::string target_of(const u8* code_object) {
  switch (read_at<Elf64_Ehdr>(code_object).e_flags & 0xff) {
    case 0x3f: return "gfx90a";
    case 0x4c: return "gfx942";
    case 0x4f: return "gfx950";
    case 0x5f: return "gfx9-4-generic";
    default: return "";
  }
}

}  // namespace

bool is_code_object(const u8* bytes) { return std::memcmp(bytes, ELFMAG, SELFMAG) == 0; }

bool is_whole_code_object(std::span<const u8> bytes) {
  if (bytes.size() < sizeof(Elf64_Ehdr) || !is_code_object(bytes.data())) return false;
  const auto holds = [&](u64 offset, u64 size) { return offset <= bytes.size() && size <= bytes.size() - offset; };
  const auto header = read_at<Elf64_Ehdr>(bytes.data());
  if (!holds(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr))) return false;
  if (!holds(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr))) return false;
  const Elf elf(bytes.data());
  const auto holds_segment = [&](const Elf64_Phdr& segment) {
    return holds(segment.p_offset, segment.p_filesz) && segment.p_filesz <= segment.p_memsz;
  };
  const auto holds_section = [&](const Elf64_Shdr& section) {
    const bool has_bytes = section.sh_type == SHT_NOBITS || holds(section.sh_offset, section.sh_size);
    return has_bytes && section.sh_link < header.e_shnum;
  };
  return std::ranges::all_of(elf.segments(), holds_segment) && std::ranges::all_of(elf.sections(), holds_section);
}

bool is_built_for(const u8* code_object, const std::string& target) {
  return std::ranges::count(targets::with_generic(target), target_of(code_object)) > 0;
}

const Module* load_module(const u8* image, const std::string& target) {
  if (!is_code_object(image)) {
    const std::span<const u8> code_object = bundle::code_object(image, target);
    if (code_object.empty()) return nullptr;
    image = code_object.data();
  }
  if (!is_built_for(image, target)) return nullptr;

  const Elf elf(image);
  u8* base = copy_segments(elf);
  auto* module = new Module;
  for (const Elf64_Shdr& section : elf.sections()) {
    if (section.sh_type == SHT_RELA) relocate(elf, section, base);
    if (section.sh_type == SHT_DYNSYM) add_symbols(elf, section, base, *module);
  }
  for (Kernel& kernel : read_kernels(elf.whole())) {
    kernel.target = target;
    kernel.descriptor = reinterpret_cast<const Descriptor*>(module->symbols[kernel.name + ".kd"].data());
    if (kernel.descriptor) module->kernels[kernel.name] = kernel;
  }
  return module;
}
