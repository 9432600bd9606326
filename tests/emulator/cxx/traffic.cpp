// Counts global memory traffic as a warp would issue it, and how evenly a launch spreads its work.
//
// Lanes run one after another here. The n-th time that each lane executes an instruction, between
// two points at which the warp meets, counts as one instruction of the warp.
#include <algorithm>
#include <unordered_map>
#include <utility>

#include "emulator.h"

namespace emulator {
namespace {

constexpr u64 kSectorBytes = 32;

struct Counts {
  u64 bytes_read, bytes_written, sectors_read, sectors_written;
  u64 longest_thread;  // the most accesses, global or shared, by one thread
  u64 busiest_block;   // the most bytes of global memory moved by one block
  u64 accesses;        // global or shared, by all threads
} counts;

u64 thread_accesses[kMaxThreads];
u64 block_bytes;

struct WarpAccess {
  u64 addresses[kWarpSize];
  u32 lane_count, size;
  bool writes;
};

struct Instruction {
  u64 lane_run = 0;      // the last run of a lane that executed it
  u32 next = 0;          // how often that lane has
  std::vector<u32> ids;  // in `issued`, for each time
};

std::unordered_map<const void*, Instruction> instructions;
std::vector<WarpAccess> issued;
u64 lane_run = 0;

}  // namespace

void begin_lane_traffic() { ++lane_run; }

void log_traffic(const Access& access, bool is_shared) {
  ++counts.accesses;
  ++thread_accesses[current_thread];
  if (is_shared) return;
  Instruction& instruction = instructions[access.code];
  if (instruction.lane_run != lane_run) instruction.next = 0;
  instruction.lane_run = lane_run;
  if (instruction.next == instruction.ids.size()) {
    instruction.ids.push_back(issued.size());
    issued.push_back({{}, 0, access.size, access.writes});
  }
  WarpAccess& together = issued[instruction.ids[instruction.next++]];
  together.addresses[together.lane_count++] = access.address;
}

void count_warp_traffic() {
  if (issued.empty()) return;
  for (auto& [addresses, lane_count, size, writes] : issued) {
    std::sort(addresses, addresses + lane_count);
    const u64 distinct = std::unique(addresses, addresses + lane_count) - addresses;
    u64 sectors = 0, last_sector = 0;
    for (u32 i = 0; i < distinct; ++i) {
      const u64 end_sector = (addresses[i] + size - 1) / kSectorBytes;
      sectors += end_sector - std::max(last_sector, addresses[i] / kSectorBytes - 1);
      last_sector = end_sector;
    }
    (writes ? counts.bytes_written : counts.bytes_read) += distinct * size;
    block_bytes += distinct * size;
    (writes ? counts.sectors_written : counts.sectors_read) += sectors;
  }
  issued.clear();
  instructions.clear();
}

void end_block_traffic() {
  for (u32 t = 0; t < block_size(); ++t) {
    counts.longest_thread = std::max(counts.longest_thread, std::exchange(thread_accesses[t], 0));
  }
  counts.busiest_block = std::max(counts.busiest_block, std::exchange(block_bytes, 0));
}

// Gives the counts since it was last called.
EXPORT void emulator_take_counts(Counts* result) {
  *result = counts;
  counts = {};
}

}  // namespace emulator
