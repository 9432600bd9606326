// Runs of equal keys among sorted slots. A run holds all the updates of one place, in order.
//
// The slots are cut into spans, and a run belongs to the span that it starts in. A span's last run
// may go on for any length: past a limit it is set aside for fold_long_runs.
#pragma once
#include "block_scan.cuh"
#include "nest.cuh"

constexpr int kMaxSpan = 2048;

struct SortedKeys {
  const char* data;
  i64 wide;  // 64-bit keys rather than 32
  u64 count;
  u64 ignored;  // the highest key

  DEVICE u64 operator[](u32 slot) const {
    return wide ? reinterpret_cast<const u64*>(data)[slot]
                : reinterpret_cast<const u32*>(data)[slot];
  }

  // The first slot after `slot` with another key. The whole warp must call it.
  // Probes 32 slots at a time, ever further apart until one differs, then ever closer.
  DEVICE u32 end_of_run(u32 slot) const {
    const u64 key = (*this)[slot];
    bool overshot = false;
    for (u64 step = 1; step > 0; step = overshot ? step / kWarpSize : step * kWarpSize) {
      const u64 probe = slot + (lane_id() + 1) * step;
      const int same = __popc(__ballot_sync(kAllLanes, probe < count && (*this)[u32(probe)] == key));
      slot += u32(same * step);
      overshot |= same < kWarpSize;
    }
    return slot + 1;
  }
};

struct alignas(8) Run {
  u32 begin, end;
};

// What the kernels that fold runs have in common.
struct SortedScatter {
  char* out;
  i64 include_self;
  SortedKeys keys;
  const char* payloads;  // sorted with the keys: the slots' original positions, or their updates
  Run* long_runs;        // [span], empty where the span has none; null if none is set aside
  u64 span;              // slots in a span, at most kMaxSpan
  u64 longest_run;       // of those that are not set aside
  Nest<1> places;        // key -> out

  DEVICE char* place_of(u32 slot) const { return out + places.at(keys[slot]).of[0]; }
  DEVICE u32 position_of(u32 slot) const { return reinterpret_cast<const u32*>(payloads)[slot]; }
};

// Run r covers the slots from bounds[r] to bounds[r + 1].
struct SpanRuns {
  const u32* bounds;
  u32 count;
};

// Lists the span's runs in order, but for an ignored or long last one. Every thread of the block
// must call it. Of the blocks that share a span, one `records` its long run.
DEVICE SpanRuns find_runs(const SortedScatter& scatter, u32 span_index, bool records) {
  __shared__ u32 bounds[kMaxSpan + 1];
  __shared__ u32 kept_count;
  constexpr int kSteps = kMaxSpan / kThreads;
  const SortedKeys& keys = scatter.keys;
  const u32 begin = span_index * u32(scatter.span);
  const u32 end = smaller(begin + u32(scatter.span), u32(keys.count));

  // Each warp takes a contiguous stretch of the span, so that one prefix sum orders the runs.
  const u32 steps = (u32(scatter.span) + kThreads - 1) / kThreads;
  const u32 first_slot = begin + warp_id() * steps * kWarpSize + lane_id();
  u64 own_keys[kSteps];
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    const u32 slot = first_slot + i * kWarpSize;
    own_keys[i] = i < steps && slot < end ? keys[slot] : 0;
  }
  const u32 warp_begin = first_slot - lane_id();
  u64 carried = warp_begin > 0 && warp_begin < end ? keys[warp_begin - 1] : ~0ull;
  u32 starts[kSteps] = {};
  u32 warp_count = 0;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    if (i >= steps) break;
    const u64 rotated = __shfl_sync(kAllLanes, own_keys[i], (lane_id() - 1) % kWarpSize);
    const u64 previous = lane_id() == 0 ? carried : rotated;
    carried = rotated;
    const bool live = first_slot + i * kWarpSize < end;
    starts[i] = __ballot_sync(kAllLanes, live && own_keys[i] != previous);
    warp_count += __popc(starts[i]);
  }
  const Prefix prefix = block_prefix_sum(lane_id() == kWarpSize - 1 ? warp_count : 0);
  u32 run = prefix.before;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    if (starts[i] >> lane_id() & 1) {
      bounds[run + __popc(starts[i] & lanes_below())] = first_slot + i * kWarpSize;
    }
    run += __popc(starts[i]);
  }
  __syncthreads();

  if (warp_id() == 0) {
    Run last = {0, 0};
    if (prefix.total > 0 && keys[end - 1] != keys.ignored) {
      last = {bounds[prefix.total - 1], keys.end_of_run(end - 1)};
    }
    const bool is_long = last.end - last.begin > scatter.longest_run;
    if (lane_id() == 0) {
      const bool keeps_last = last.end > 0 && !is_long;
      if (keeps_last) bounds[prefix.total] = last.end;
      kept_count = keeps_last || prefix.total == 0 ? prefix.total : prefix.total - 1;
      if (records && scatter.long_runs) scatter.long_runs[span_index] = is_long ? last : Run{0, 0};
    }
  }
  __syncthreads();
  return {bounds, kept_count};
}
