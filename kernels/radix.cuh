// What the three steps of a radix pass share: radix_count, radix_scan and radix_move.
//
// Each pass sorts stably by one digit, least significant first. A block owns a chunk of whole
// tiles. Every counter has one writer, and no block waits for another, so nothing is atomic.
#pragma once
#include "ptx.cuh"

constexpr int kMaxDigitBits = 9;
constexpr int kMaxDigits = 1 << kMaxDigitBits;
constexpr int kKeysPerThread = 16;
constexpr int kTileKeys = kThreads * kKeysPerThread;

struct RadixPass {
  u64 key_count;
  u64 chunk_keys;  // a multiple of kTileKeys
  u64 shift;
  u64 bits;
  u32* counts;  // [chunk][digit]

  DEVICE u32 digit_count() const { return 1u << bits; }
  template <class Key> DEVICE u32 digit_of(Key key) const {
    return u32(key >> shift) & (digit_count() - 1);
  }
  DEVICE u32 chunk_begin() const { return u32(blockIdx.x * chunk_keys); }
  DEVICE u32 chunk_end() const { return u32(smaller((blockIdx.x + 1) * chunk_keys, key_count)); }
  DEVICE u32& chunk_count(u32 digit) const { return counts[(blockIdx.x << bits) + digit]; }

  // Counts the live lanes' digits into the warp's own counters, and returns how many equal digits
  // came before this lane's. The whole warp must call it.
  template <class Counter> DEVICE u32 count_in_warp(Counter* counters, u32 digit, bool live) const {
    // A ballot a bit costs the same for any keys; match.any slows with the number of distinct ones.
    u32 others = __ballot_sync(kAllLanes, !live);
#pragma unroll
    for (int bit = 0; bit < kMaxDigitBits; ++bit) {
      const bool set = has_bit(digit, 1 << bit);
      others |= __ballot_sync(kAllLanes, set) ^ (set ? kAllLanes : 0);
    }
    const u32 peers = ~others;
    const u32 before = live ? counters[digit] + __popc(peers & lanes_below()) : 0;
    __syncwarp();
    if (live && peers >> lane_id() == 1) counters[digit] = Counter(before + 1);
    __syncwarp();
    return before;
  }

  template <class Counter> DEVICE void clear_warp_counters(Counter* counters) const {
    for (u32 digit = lane_id(); digit < digit_count(); digit += kWarpSize) counters[digit] = 0;
    __syncwarp();
  }
};
