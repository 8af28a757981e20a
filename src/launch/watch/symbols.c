/* The part of the preloaded library that finds symbols. Unlike dlsym, it also sees what Python has opened with
 * RTLD_LOCAL, needs no libdl, and is safe while the process starts and exits. */
#define _GNU_SOURCE
#include <link.h>
#include <stdint.h>
#include <string.h>

#include "preload.h"

static uintptr_t relocated(const struct dl_phdr_info* object, uintptr_t address) {
  /* glibc relocates the dynamic section in place, and musl does not. */
  return address < object->dlpi_addr ? address + object->dlpi_addr : address;
}

/* The address in an entry of an object's dynamic section, if it has that. */
static const void* dynamic_entry(const struct dl_phdr_info* object, ElfW(Sxword) tag) {
  for (int index = 0; index < object->dlpi_phnum; index++) {
    if (object->dlpi_phdr[index].p_type != PT_DYNAMIC) continue;
    const ElfW(Dyn)* entry = (const ElfW(Dyn)*)(object->dlpi_addr + object->dlpi_phdr[index].p_vaddr);
    for (; entry->d_tag != DT_NULL; entry++)
      if (entry->d_tag == tag) return (const void*)relocated(object, entry->d_un.d_ptr);
  }
  return NULL;
}

/* Looks a symbol up in one loaded object's GNU hash table. */
static void* defined_in(const struct dl_phdr_info* object, const char* name) {
  const uint32_t* table = dynamic_entry(object, DT_GNU_HASH);
  const ElfW(Sym)* symbols = dynamic_entry(object, DT_SYMTAB);
  const char* names = dynamic_entry(object, DT_STRTAB);
  const uint16_t* versions = dynamic_entry(object, DT_VERSYM);
  if (!table || !symbols || !names || !table[0]) return NULL;

  uint32_t hash = 5381;
  for (const char* letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
  const uint32_t bucket_count = table[0], first_hashed = table[1], bloom_words = table[2];
  const uint32_t* buckets = (const uint32_t*)((const ElfW(Addr)*)(table + 4) + bloom_words);
  const uint32_t* chains = buckets + bucket_count;
  for (uint32_t index = buckets[hash % bucket_count]; index && index >= first_hashed; index++) {
    const int is_old_version = versions && versions[index] & 0x8000;
    if (!is_old_version && symbols[index].st_shndx != SHN_UNDEF && strcmp(names + symbols[index].st_name, name) == 0)
      return (void*)(object->dlpi_addr + symbols[index].st_value);
    if (chains[index - first_hashed] & 1) break;
  }
  return NULL;
}

struct Search {
  const char* name;
  /* If set, only an object that also defines this symbol counts. */
  const char* companion;
  /* If set, objects are skipped until the search has passed this library, which clears it. */
  int is_before;
  void* found;
};

static int search_object(struct dl_phdr_info* object, size_t size, void* data) {
  (void)size;
  struct Search* search = data;
  if (strstr(object->dlpi_name, PRELOAD_PATH)) {
    search->is_before = 0;
    return 0;
  }
  if (search->is_before) return 0;
  if (search->companion && !defined_in(object, search->companion)) return 0;
  search->found = defined_in(object, search->name);
  return search->found != NULL;
}

void* loaded(const char* name, const char* companion) {
  struct Search search = {name, companion, 0, NULL};
  dl_iterate_phdr(search_object, &search);
  return search.found;
}

void* next_definition(const char* name) {
  struct Search search = {name, NULL, 1, NULL};
  dl_iterate_phdr(search_object, &search);
  return search.found;
}
