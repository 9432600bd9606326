// Global and shared memory, and the checks on bounds, alignment and initialisation.
//
// No address is used twice, so a stale pointer always lands outside every allocation.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "emulator.h"

namespace emulator {
namespace {

constexpr u64 kArenaBytes = 1ull << 40;
constexpr u64 kPageBytes = 4096;

// Address space that costs nothing until it is touched.
char* reserve(u64 size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0));
}

char* const arena = reserve(2 * kArenaBytes);
u64 arena_used = kPageBytes;

// Each byte's twin in the arena's upper half says whether it has been written.
char* written_flags(u64 address) { return reinterpret_cast<char*>(address + kArenaBytes); }

struct Use {
  u64 address, writes;
};

struct Allocation {
  u64 begin, size;
  bool is_shared;
  bool is_all_written = false;  // spares a large upload its flags
  int use = -1;                 // in `uses`

  bool holds(u64 address, u64 count) const {
    return address >= begin && count <= size && address - begin <= size - count;
  }
  bool is_written(u64 address, u64 count) const {
    return is_all_written || !memchr(written_flags(address), 0, count);
  }
};

std::map<u64, Allocation> allocations;
std::vector<Use> uses;                 // of global memory, by the last launch
std::map<const void*, u64> shared_at;  // by declaration; null for the dynamic one

u64 whole_pages(u64 size) { return (size + kPageBytes - 1) / kPageBytes * kPageBytes; }

u64 allocate(u64 size, bool is_shared) {
  const u64 begin = reinterpret_cast<u64>(arena) + arena_used;
  arena_used += whole_pages(size) + kPageBytes;
  allocations.emplace(begin, Allocation{begin, size, is_shared});
  return begin;
}

void release(u64 begin) {
  const u64 size = whole_pages(allocations.at(begin).size);
  madvise(reinterpret_cast<void*>(begin), size, MADV_DONTNEED);
  madvise(written_flags(begin), size, MADV_DONTNEED);
  allocations.erase(begin);
}

// The allocation that starts nearest below an address.
Allocation* below(u64 address) {
  const auto after = allocations.upper_bound(address);
  return after == allocations.begin() ? nullptr : &std::prev(after)->second;
}

bool is_constant_of_kernel(const Access& access) {
  Dl_info data, code;
  return !access.writes && dladdr(reinterpret_cast<void*>(access.address), &data) &&
         dladdr(access.code, &code) && data.dli_fbase == code.dli_fbase;
}

void note_use(Allocation& allocation, bool writes) {
  if (allocation.use < 0) {
    allocation.use = uses.size();
    uses.push_back({allocation.begin, false});
  }
  uses[allocation.use].writes |= writes;
}

}  // namespace

void check_access(const Access& access) {
  const auto [address, size, writes, code, agreed] = access;
  const char* const verb = writes ? "write" : "read";
  Allocation* const allocation = below(address);
  if (!allocation || !allocation->holds(address, size)) {
    if (is_constant_of_kernel(access)) return;
    fault(code, "out-of-bounds %s of %u bytes at %#llx, in no live allocation", verb, size, address);
  }
  const u64 offset = address - allocation->begin;
  const char* const space = allocation->is_shared ? "shared" : "global";
  if (size <= 16 && address % (size & -size) != 0) {
    fault(code, "misaligned %s of %u bytes at %s offset %llu", verb, size, space, offset);
  }
  if (writes) {
    if (!allocation->is_all_written) memset(written_flags(address), 1, size);
  } else if (!allocation->is_written(address, size)) {
    fault(code, "uninitialised read of %u bytes at %s offset %llu", size, space, offset);
  }
  check_race(access, allocation->is_shared);
  log_traffic(access, allocation->is_shared);
  if (!allocation->is_shared) note_use(*allocation, writes);
}

void* static_shared(const void* declaration, u64 size) {
  u64& address = shared_at[declaration];
  if (!address) address = allocate(size, true);
  return reinterpret_cast<void*>(address);
}

void* dynamic_shared() { return reinterpret_cast<void*>(shared_at.at(nullptr)); }

void begin_launch_memory(u64 dynamic_shared_bytes) {
  uses.clear();
  static_shared(nullptr, dynamic_shared_bytes);
}

void begin_block_memory() {
  for (const auto& [declaration, address] : shared_at) {
    memset(written_flags(address), 0, allocations.at(address).size);
  }
}

void end_launch_memory() {
  for (const auto& [declaration, address] : shared_at) release(address);
  shared_at.clear();
  for (const Use& use : uses) allocations.at(use.address).use = -1;
  forget_accesses();
}

EXPORT u64 emulator_allocate(u64 size) { return allocate(size, false); }

EXPORT void emulator_free(u64 address) { release(address); }

// The start of the allocation that holds all the bytes, or 0.
EXPORT u64 emulator_owner(u64 address, u64 size) {
  const Allocation* const allocation = below(address);
  return allocation && allocation->holds(address, size) ? allocation->begin : 0;
}

EXPORT void emulator_mark_written(u64 address, u64 size) {
  Allocation& allocation = *below(address);
  allocation.is_all_written |= size == allocation.size;
  if (!allocation.is_all_written) memset(written_flags(address), 1, size);
}

// Where the flags of the bytes from `address` on lie, or null if all of them are written.
EXPORT const char* emulator_written_flags(u64 address) {
  return below(address)->is_all_written ? nullptr : written_flags(address);
}

// Ends with a null address.
EXPORT const Use* emulator_uses() {
  uses.push_back({0, 0});
  return uses.data();
}

}  // namespace emulator
