// A prefix sum over the threads of a block.
#pragma once
#include "common.cuh"

struct Prefix {
  u32 before;  // the sum over lower threads
  u32 total;
};

// Every thread of the block must call it. It holds barriers at both ends of its shared memory use.
DEVICE Prefix block_prefix_sum(u32 value) {
  __shared__ u32 warp_totals[kWarps];
  u32 through = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const u32 lower = __shfl_up_sync(kAllLanes, through, distance);
    if (lane_id() >= distance) through += lower;
  }
  if (lane_id() == kWarpSize - 1) warp_totals[warp_id()] = through;
  __syncthreads();
  Prefix prefix = {through - value, 0};
#pragma unroll
  for (int w = 0; w < kWarps; ++w) {
    if (w < warp_id()) prefix.before += warp_totals[w];
    prefix.total += warp_totals[w];
  }
  __syncthreads();
  return prefix;
}
