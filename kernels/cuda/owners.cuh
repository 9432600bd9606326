// Short lists of indices need no launch to sort them. Several blocks read a whole list, and each
// keeps the places that hash to it. It puts those few slots in order in shared memory.
#pragma once
#include "block_scan.cuh"
#include "keys.cuh"

constexpr int kOwnerLoads = 4;
constexpr int kSlotBits = 10;
static_assert(kOwnerLoads * kThreads == 1 << kSlotBits, "a block reads its lists in one round");

// A bitonic network whose comparisons all ascend, so that any count will do.
DEVICE void sort_in_block(u64* values, u32 count) {
#pragma unroll 1
  for (u32 size = 2; size < 2 * count; size *= 2) {
#pragma unroll 1
    for (u32 flip = size - 1; flip; flip = flip == size - 1 ? size / 4 : flip / 2) {
#pragma unroll 1
      for (u32 low = threadIdx.x; low < count; low += kThreads) {
        const u32 high = low ^ flip;
        if (high < low || high >= count) continue;
        const u64 first = values[low], second = values[high];
        values[low] = smaller(first, second);
        values[high] = larger(first, second);
      }
      __syncthreads();
    }
  }
}

struct Owners {
  Divisor count;  // of the blocks that read one list, for each strip of the row
  i64 may_repeat;  // a place, which lists of one index cannot
  u64 keys_at, positions_at;  // bytes into shared memory
  KeyMaker maker;

  DEVICE u32 of(u64 key) const {
    return __umulhi(u32(key ^ key >> 32) * 0x9e3779b9, u32(count.value));
  }

  // Gives how many of the slots are the owner's. Every thread of the block must call it.
  DEVICE u32 sort_own(u32 owner, u32 begin, u32 end, u64* keys, u32* positions) const {
    u32 slots[kOwnerLoads];
    bool live[kOwnerLoads];
    deal_positions(begin, end, slots, live);
    u64 made[kOwnerLoads];
    maker.make(slots, live, made);
    u32 own_count = 0;
#pragma unroll
    for (int i = 0; i < kOwnerLoads; ++i) {
      live[i] = made[i] != maker.ignored_key && of(made[i]) == owner;
      own_count += live[i];
    }
    Prefix kept = block_prefix_sum(own_count);
#pragma unroll
    for (int i = 0; i < kOwnerLoads; ++i) {
      if (live[i]) keys[kept.before++] = made[i] << kSlotBits | (slots[i] - begin);
    }
    __syncthreads();
    if (may_repeat) sort_in_block(keys, kept.total);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < kept.total; i += kThreads) {
      positions[i] = begin + u32(keys[i]) % (1 << kSlotBits);
      keys[i] >>= kSlotBits;
    }
    __syncthreads();
    return kept.total;
  }
};
