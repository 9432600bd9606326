// The whole sort in one block, for keys that fit one tile: at that size, launches are the cost.
#include "keys.cuh"
#include "radix_tile.cuh"

struct RadixBlockArgs {
  SortedOut sorted;
  u64 key_count;
  Digit lowest, highest;  // those between are as wide as the lowest
  KeyMaker maker;
};

__global__ void __launch_bounds__(kThreads, 1)
    radix_block(const __grid_constant__ RadixBlockArgs args) {
  __shared__ WarpCounters counters;
  __shared__ u32 staged_keys[kTileKeys];
  __shared__ u16 staged_positions[kTileKeys];
  const Stretch<false> stretch(u32(args.key_count));
  u32 keys[kKeysPerThread], positions[kKeysPerThread];
  bool live[kKeysPerThread];
#pragma unroll
  for (int i = 0; i < kKeysPerThread; ++i) {
    positions[i] = stretch.slot(i);
    live[i] = stretch.holds(i);
  }
  args.maker.make(positions, live, keys);

#pragma unroll 1
  for (Digit digit = args.lowest; digit.shift <= args.highest.shift; digit.shift += digit.bits) {
    if (digit.shift == args.highest.shift) digit = args.highest;
    u32 ranks[kKeysPerThread];
    rank_tile(digit, stretch, counters, keys, ranks, [](int, u32, u32) {});
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (!stretch.holds(i)) continue;
      staged_keys[ranks[i]] = keys[i];
      staged_positions[ranks[i]] = u16(positions[i]);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (!stretch.holds(i)) continue;
      keys[i] = staged_keys[stretch.slot(i)];
      positions[i] = staged_positions[stretch.slot(i)];
    }
  }

#pragma unroll
  for (int i = 0; i < kKeysPerThread; ++i) {
    if (stretch.holds(i)) args.sorted.write(stretch.slot(i), keys[i], positions[i]);
  }
}
