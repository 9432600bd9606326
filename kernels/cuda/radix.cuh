// What the steps of a radix pass share: radix_count, radix_scan and radix_move.
//
// Each pass sorts stably by one digit, least significant first. A block owns a chunk of whole
// tiles. Every counter has one writer, and no block waits for another, so nothing is atomic.
#pragma once
#include "peers.cuh"

// Nine bits, and one more value so that the key of ignored slots never costs a pass.
constexpr int kMaxDigits = 513;
constexpr int kMaxDigitBits = 10;
constexpr int kKeysPerThread = 16;
constexpr int kTileKeys = kThreads * kKeysPerThread;

struct Digit {
  u64 shift;
  u64 bits;
  u64 count;  // of the values that it can take

  template <class Key> DEVICE u32 of(Key key) const {
    return u32(key >> shift) & ((1u << bits) - 1);
  }

  template <class Counter> DEVICE void clear_warp_counters(Counter* counters) const {
    for (u32 value = lane_id(); value < u32(count); value += kWarpSize) counters[value] = 0;
    __syncwarp();
  }

  // Gives how many keys with the same digit the warp had counted before this lane's.
  template <class Counter, class Key>
  DEVICE u32 count_in_warp(Counter* counters, Key key, bool live) const {
    return count_peers(counters, of(key), peers_of<kMaxDigitBits>(of(key), u32(bits), live));
  }
};

struct RadixPass {
  u64 key_count;
  u64 chunk_keys;  // whole tiles, or whole steps of a block if it is less than one
  u64 chunk_count;
  Digit digit;
  u32* counts;  // [chunk][digit]

  DEVICE u32 chunk_begin() const { return u32(blockIdx.x * chunk_keys); }
  DEVICE u32 chunk_end() const { return u32(smaller((blockIdx.x + 1) * chunk_keys, key_count)); }
  DEVICE u32& count_of(u32 chunk, u32 value) const {
    return counts[chunk * u32(digit.count) + value];
  }
};

// Where a sort in one launch leaves its result.
struct SortedOut {
  u32* keys;
  char* positions;
  i64 widens;  // positions are written as i64, not u32

  DEVICE void write(u32 rank, u32 key, u32 position) const {
    keys[rank] = key;
    if (widens) {
      reinterpret_cast<i64*>(positions)[rank] = position;
    } else {
      reinterpret_cast<u32*>(positions)[rank] = position;
    }
  }
};
