// Prefix sums over the threads of a warp and of a block.
#pragma once
#include "common.cuh"

struct Prefix {
  u32 before;  // the sum over lower threads
  u32 total;
};

// The sum over this lane and the lower ones.
DEVICE u32 warp_prefix_sum(u32 value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const u32 lower = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_id() >= distance) value += lower;
  }
  return value;
}

// Every thread of the block must call it. It holds barriers at both ends of its shared memory use.
template <int Warps = kWarps> DEVICE Prefix block_prefix_sum(u32 value) {
  __shared__ u32 warp_totals[Warps];
  const u32 through = warp_prefix_sum(value);
  if (lane_id() == kWarpSize - 1) warp_totals[warp_id()] = through;
  __syncthreads();
  Prefix prefix = {through - value, 0};
#pragma unroll
  for (int w = 0; w < Warps; ++w) {
    if (w < warp_id()) prefix.before += warp_totals[w];
    prefix.total += warp_totals[w];
  }
  __syncthreads();
  return prefix;
}
