// Finds two accesses to one byte, one of them a write, with no synchronisation between them.
//
// Blocks are never ordered. Within one, __syncthreads orders all threads and __syncwarp a warp.
// So a race is found whatever order the threads happened to run in.
#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "emulator.h"

namespace emulator {
namespace {

enum Scope : unsigned char { kThread, kWarp, kBlock };

// An access by `thread`, or several by the threads of its warp or block.
struct Stamp {
  u32 time;  // 0 for none
  u16 thread;
  Scope scope;
  bool is_agreed;
};

struct Cell {
  Stamp write, read;
};

constexpr u64 kPageBytes = 1024;
constexpr u64 kWidestCell = 16;

// A cell covers as many bytes as the narrowest access to its page.
struct Page {
  u64 cell_bytes = kWidestCell;
  std::vector<Cell> cells{kPageBytes / kWidestCell};

  void refine(u64 bytes) {
    std::vector<Cell> finer(kPageBytes / bytes);
    for (u64 i = 0; i < finer.size(); ++i) finer[i] = cells[i * bytes / cell_bytes];
    cells.swap(finer);
    cell_bytes = bytes;
  }
};

std::unordered_map<u64, Page> pages;

bool is_in_this_warp(const Stamp& stamp) {
  return stamp.scope != kBlock && stamp.thread / kWarpSize == current_thread / kWarpSize;
}

bool happened_before(const Stamp& stamp, bool is_shared) {
  // Each block has shared memory of its own.
  if (stamp.time < clock.block_start) return stamp.time == 0 || is_shared;
  return stamp.time < clock.last_barrier ||
         (stamp.scope == kThread && stamp.thread == current_thread) ||
         (is_in_this_warp(stamp) && stamp.time < clock.last_warp_sync[current_thread / kWarpSize]);
}

// Keeps one stamp that no later access can be ordered after unless it is after both.
void add(Stamp& kept, const Stamp& next, bool is_shared) {
  if (happened_before(kept, is_shared)) {
    kept = next;
  } else if (kept.time >= clock.block_start) {
    kept = {next.time, next.thread, is_in_this_warp(kept) ? kWarp : kBlock, next.is_agreed};
  }
}

void check_cell(Cell& cell, const Access& access, bool is_shared) {
  const auto require_ordered = [&](const Stamp& earlier, const char* verb) {
    if (happened_before(earlier, is_shared)) return;
    fault(access.code, "race: this %s of %s memory and a %s by thread %u of %s block",
          access.writes ? "write" : "read", is_shared ? "shared" : "global", verb, earlier.thread,
          earlier.time < clock.block_start ? "another" : "this");
  };
  // Stores of the same bits may meet, where both say that they are meant to.
  const bool agrees = access.agreed && cell.write.is_agreed &&
                      !memcmp(access.agreed, reinterpret_cast<void*>(access.address), access.size);
  if (!agrees) require_ordered(cell.write, "write");
  if (access.writes) require_ordered(cell.read, "read");
  const Stamp stamp = {clock.now, u16(current_thread), kThread, access.agreed != nullptr};
  add(access.writes ? cell.write : cell.read, stamp, is_shared);
}

}  // namespace

void check_race(const Access& access, bool is_shared) {
  const u64 bits = access.address | access.size | kWidestCell;
  const u64 grain = bits & -bits;
  for (u64 address = access.address; address < access.address + access.size;) {
    Page& page = pages[address / kPageBytes];
    if (grain < page.cell_bytes) page.refine(grain);
    const u64 end = std::min(access.address + access.size, (address / kPageBytes + 1) * kPageBytes);
    Cell* cell = &page.cells[address % kPageBytes >> __builtin_ctzll(page.cell_bytes)];
    for (; address < end; address += page.cell_bytes) check_cell(*cell++, access, is_shared);
  }
}

void forget_accesses() { pages = {}; }

}  // namespace emulator
