// Moves each key and its payload to where the pass's digit puts it, keeping equal digits in order.
//
// A tile is sorted in shared memory first, so that the keys of one digit leave as one coalesced
// write. Within a tile each warp holds a contiguous stretch: order among equal digits is then
// (warp, step, lane), which is the order of the input.
#include "block_scan.cuh"
#include "radix.cuh"

struct RadixMoveArgs {
  const char* keys;
  const char* payloads;  // null: each key's position
  char* sorted_keys;
  char* sorted_payloads;
  const u32* totals;  // [digit]
  RadixPass radix;
};

constexpr int kDigitsPerThread = kMaxDigits / kThreads;

// Replaces the counts of the digits that this thread looks after by the count of all lower digits.
DEVICE void count_lower_digits(u32 (&counts)[kDigitsPerThread]) {
  u32 sum = 0;
#pragma unroll
  for (int d = 0; d < kDigitsPerThread; ++d) sum += counts[d];
  u32 before = block_prefix_sum(sum).before;
#pragma unroll
  for (int d = 0; d < kDigitsPerThread; ++d) {
    const u32 count = counts[d];
    counts[d] = before;
    before += count;
  }
}

// Where the chunk's first key of each of this thread's digits goes.
DEVICE void find_chunk_targets(const RadixMoveArgs& args, u32 (&targets)[kDigitsPerThread]) {
  const u32 first_digit = threadIdx.x * kDigitsPerThread;
  const bool live = first_digit < args.radix.digit_count();
#pragma unroll
  for (int d = 0; d < kDigitsPerThread; ++d) targets[d] = live ? args.totals[first_digit + d] : 0;
  count_lower_digits(targets);
#pragma unroll
  for (int d = 0; d < kDigitsPerThread; ++d) {
    if (live) targets[d] += args.radix.chunk_count(first_digit + d);
  }
}

// Turns each warp's count of a digit into the rank in the tile of its first such key. Sets
// `rank_to_target[digit]`, which takes a rank to global memory, and moves `targets` past the tile.
DEVICE void lay_out_tile(const RadixPass& pass, u16 (&counters)[kWarps][kMaxDigits],
                         u32 (&targets)[kDigitsPerThread], u32* rank_to_target) {
  const u32 first_digit = threadIdx.x * kDigitsPerThread;
  const bool live = first_digit < pass.digit_count();
  u32 ranks[kDigitsPerThread] = {};
#pragma unroll
  for (int d = 0; d < kDigitsPerThread; ++d) {
#pragma unroll
    for (int w = 0; w < kWarps; ++w) ranks[d] += live ? counters[w][first_digit + d] : 0;
  }
  count_lower_digits(ranks);
  if (!live) return;
#pragma unroll
  for (int d = 0; d < kDigitsPerThread; ++d) {
    u32 rank = ranks[d];
    rank_to_target[first_digit + d] = targets[d] - rank;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) {
      const u32 count = counters[w][first_digit + d];
      counters[w][first_digit + d] = u16(rank);
      rank += count;
    }
    targets[d] += rank - ranks[d];
  }
}

template <class Key, class Payload>
__global__ void __launch_bounds__(kThreads, sizeof(Key) < 8 && sizeof(Payload) < 8 ? 3 : 2)
    radix_move(const __grid_constant__ RadixMoveArgs args) {
  using Staged = WordOf<(sizeof(Key) > sizeof(Payload) ? sizeof(Key) : sizeof(Payload))>;
  __shared__ u16 counters[kWarps][kMaxDigits];
  __shared__ u32 rank_to_target[kMaxDigits];
  __shared__ Staged staged[kTileKeys];
  const RadixPass& pass = args.radix;
  const Key* const all_keys = reinterpret_cast<const Key*>(args.keys);
  const Payload* const all_payloads = reinterpret_cast<const Payload*>(args.payloads);

  u32 digit_targets[kDigitsPerThread];
  find_chunk_targets(args, digit_targets);

  const u32 end = pass.chunk_end();
#pragma unroll 1
  for (u32 tile = pass.chunk_begin(); tile < end; tile += kTileKeys) {
    const u32 first_slot = tile + warp_id() * kWarpSize * kKeysPerThread + lane_id();
    const auto slot = [&](int i) { return first_slot + i * kWarpSize; };
    const auto sorted_rank = [&](int i) { return i * kThreads + threadIdx.x; };

    Key keys[kKeysPerThread];
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) keys[i] = slot(i) < end ? all_keys[slot(i)] : 0;
    u32 ranks[kKeysPerThread];
    pass.clear_warp_counters(counters[warp_id()]);
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      ranks[i] = pass.count_in_warp(counters[warp_id()], pass.digit_of(keys[i]), slot(i) < end);
    }
    __syncthreads();
    lay_out_tile(pass, counters, digit_targets, rank_to_target);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (slot(i) >= end) continue;
      ranks[i] += counters[warp_id()][pass.digit_of(keys[i])];
      staged[ranks[i]] = keys[i];
    }
    __syncthreads();

    u32 targets[kKeysPerThread] = {};
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (tile + sorted_rank(i) >= end) continue;
      const Key key = Key(staged[sorted_rank(i)]);
      targets[i] = rank_to_target[pass.digit_of(key)] + sorted_rank(i);
      reinterpret_cast<Key*>(args.sorted_keys)[targets[i]] = key;
    }
    Payload payloads[kKeysPerThread];
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      payloads[i] = all_payloads && slot(i) < end ? all_payloads[slot(i)] : Payload(slot(i));
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (slot(i) < end) staged[ranks[i]] = payloads[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (tile + sorted_rank(i) >= end) continue;
      reinterpret_cast<Payload*>(args.sorted_payloads)[targets[i]] = Payload(staged[sorted_rank(i)]);
    }
  }
}
