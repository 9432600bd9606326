// Runs a launch: one block at a time, each thread a fiber that runs until it must wait.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "emulator.h"

namespace emulator {

Clock clock;
u32 current_thread;
alignas(16) char private_memory[kPrivateBytes];

namespace {

enum class State { kNew, kReady, kAtWarpOp, kAtBarrier, kExited };

struct Thread {
  jmp_buf start, resume;
  State state;
  // What it is waiting at.
  const char* file;
  int line;
  WarpOp op;
  u64 value, result;
  u32 lane;

  bool waits_with(const Thread& other) const {
    return state == other.state &&
           (state == State::kExited || (line == other.line && !strcmp(file, other.file)));
  }
};

struct Fault {
  char message[512];
  const void* code;
};

char* const kArgs = private_memory + kMaxThreads * kStackBytes;
Thread threads[kMaxThreads];
jmp_buf scheduler, launch_exit;
const KernelInfo* kernel;
u32 blocks, threads_per_block, current_block;
Fault last_fault;

// swapcontext makes a system call, so it only gets each fiber going. _longjmp does the rest.
void fiber_main() {
  if (_setjmp(threads[current_thread].start)) {
    kernel->run(kArgs);
    threads[current_thread].state = State::kExited;
  }
  _longjmp(scheduler, 1);
}

void create_fiber(u32 index) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {private_memory + index * kStackBytes, 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  current_thread = index;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void run_thread(u32 index) {
  Thread& thread = threads[current_thread = index];
  begin_lane_traffic();
  if (!_setjmp(scheduler)) _longjmp(thread.state == State::kNew ? thread.start : thread.resume, 1);
}

u64 wait(State state, const char* file, int line, u64 value) {
  Thread& thread = threads[current_thread];
  thread.state = state;
  thread.file = file;
  thread.line = line;
  thread.value = value;
  if (!_setjmp(thread.resume)) _longjmp(scheduler, 1);
  return thread.result;
}

// All the threads must be waiting at the same place as any that is in `state`.
bool all_wait(State state, const Thread* first, u32 count, const char* kind) {
  const Thread* const end = first + count;
  const Thread* const waiter = std::find_if(first, end, [=](auto& t) { return t.state == state; });
  if (waiter == end) return false;
  for (const Thread* other = first; other < end; ++other) {
    if (other->waits_with(*waiter)) continue;
    current_thread = other - threads;
    fault(nullptr, "divergent %s: thread %td waits at %s:%d, which this one does not reach", kind,
          waiter - threads, waiter->file, waiter->line);
  }
  return true;
}

void finish_warp_op(Thread* lanes) {
  const auto lanes_where = [=](auto holds) {
    u32 bits = 0;
    for (u32 l = 0; l < kWarpSize; ++l) bits |= u32(holds(lanes[l].value)) << l;
    return bits;
  };
  const u32 ballot = lanes_where([](u64 value) { return value != 0; });
  for (u32 l = 0; l < kWarpSize; ++l) {
    Thread& lane = lanes[l];
    lane.state = State::kReady;
    switch (lane.op) {
      case WarpOp::kSync:
      case WarpOp::kBallot: lane.result = ballot; break;
      case WarpOp::kMatch: lane.result = lanes_where([&](u64 v) { return v == lane.value; }); break;
      case WarpOp::kShuffle: lane.result = lanes[lane.lane % kWarpSize].value; break;
      case WarpOp::kShuffleUp: lane.result = lanes[l < lane.lane ? l : l - lane.lane].value; break;
    }
  }
}

// Runs a warp until it exits or reaches a barrier.
void run_warp(u32 warp) {
  Thread* const lanes = threads + warp * kWarpSize;
  while (true) {
    for (u32 lane = 0; lane < kWarpSize; ++lane) run_thread(warp * kWarpSize + lane);
    count_warp_traffic();
    if (!all_wait(State::kAtWarpOp, lanes, kWarpSize, "warp")) return;
    // Votes and shuffles do not order memory.
    if (lanes->op == WarpOp::kSync) clock.last_warp_sync[warp] = ++clock.now;
    finish_warp_op(lanes);
  }
}

void run_block() {
  clock.block_start = clock.last_barrier = ++clock.now;
  begin_block_memory();
  for (u32 t = 0; t < threads_per_block; ++t) threads[t].state = State::kNew;
  while (true) {
    for (u32 warp = 0; warp < threads_per_block / kWarpSize; ++warp) run_warp(warp);
    if (!all_wait(State::kAtBarrier, threads, threads_per_block, "barrier")) return;
    clock.last_barrier = ++clock.now;
    const bool any = std::any_of(threads, threads + threads_per_block, [](auto& t) { return t.value; });
    for (u32 t = 0; t < threads_per_block; ++t) {
      threads[t].state = State::kReady;
      threads[t].result = any;
    }
  }
}

}  // namespace

u32 thread_index() { return current_thread; }
u32 block_index() { return current_block; }
u32 block_size() { return threads_per_block; }
u32 grid_size() { return blocks; }

bool barrier(const char* file, int line, bool predicate) {
  return wait(State::kAtBarrier, file, line, predicate);
}

u64 warp(const char* file, int line, WarpOp op, u32 mask, u64 value, u32 lane) {
  if (mask != ~0u) fault(nullptr, "%s:%d: only whole warps are emulated", file, line);
  threads[current_thread].op = op;
  threads[current_thread].lane = lane;
  return wait(State::kAtWarpOp, file, line, value);
}

void fault(const void* code, const char* format, ...) {
  char* const message = last_fault.message;
  const int used = sprintf(message, "block %u, thread %u: ", current_block, current_thread);
  va_list values;
  va_start(values, format);
  vsnprintf(message + used, sizeof(last_fault.message) - used, format, values);
  va_end(values);
  last_fault.code = code;
  _longjmp(launch_exit, 1);
}

// Returns null unless the kernel is at fault.
EXPORT const Fault* emulator_launch(const KernelInfo* info, const void* args, u32 grid, u32 block,
                                    u64 shared_bytes) {
  static u32 fiber_count = 0;
  while (fiber_count < block) create_fiber(fiber_count++);
  kernel = info;
  blocks = grid;
  threads_per_block = block;
  memcpy(kArgs, args, info->args_size);
  clock = {};
  begin_launch_memory(shared_bytes);
  const Fault* result = &last_fault;
  if (!_setjmp(launch_exit)) {
    for (current_block = 0; current_block < blocks; ++current_block) {
      run_block();
      end_block_traffic();
    }
    result = nullptr;
  }
  count_warp_traffic();
  end_block_traffic();  // of one that a fault cut short
  end_launch_memory();
  return result;
}

}  // namespace emulator
