// What the emulator's own parts share.
#pragma once
#include <vector>

#include "calls.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace emulator {

constexpr u32 kWarpSize = 32;
constexpr u32 kMaxThreads = 1024;

// scheduler.cpp

// Time ticks at each synchronisation, so that stamps tell which accesses are ordered.
struct Clock {
  u32 now, block_start, last_barrier;
  u32 last_warp_sync[kMaxThreads / kWarpSize];
};
extern Clock clock;
extern u32 current_thread;

// Threads' stacks and the kernel's arguments, which are private and so go unchecked.
constexpr u64 kStackBytes = 128 * 1024;
constexpr u64 kPrivateBytes = (kMaxThreads + 1) * kStackBytes;
extern char private_memory[kPrivateBytes];

// Ends the launch. `code` is the address of the instruction at fault, or null.
[[noreturn]] __attribute__((format(printf, 2, 3))) void fault(const void* code, const char* format,
                                                              ...);

// memory.cpp

struct Access {
  u64 address;
  u32 size;
  bool writes;
  const void* code;
  const void* agreed = nullptr;  // what it writes, if other threads may write that too
};

void check_access(const Access& access);
void begin_launch_memory(u64 dynamic_shared_bytes);
void begin_block_memory();
void end_launch_memory();

// races.cpp

void check_race(const Access& access, bool is_shared);
void forget_accesses();

// traffic.cpp

void log_traffic(const Access& access, bool is_shared);
void begin_lane_traffic();
void count_warp_traffic();
void end_block_traffic();

}  // namespace emulator
