// Moves each key and its payload to where the pass's digit puts it, keeping equal digits in order.
//
// A tile is sorted in shared memory first, so that the keys of one digit leave as one coalesced
// write.
#include "radix_tile.cuh"

struct RadixMoveArgs {
  const char* keys;
  const char* payloads;  // null: each key's position
  char* sorted_keys;
  char* sorted_payloads;
  i64 widens;         // payloads are written as i64
  i64* digit_starts;  // [digit], if not null
  const u32* totals;  // [digit], from radix_scan; null where chunks are too few to be worth it
  RadixPass radix;
};

// Where the chunk's first key of each of this thread's digits goes.
DEVICE void find_chunk_targets(const RadixMoveArgs& args, u32 (&targets)[kDigitsPerThread]) {
  const RadixPass& pass = args.radix;
  const OwnDigits own(pass.digit);
  u32 in_earlier_chunks[kDigitsPerThread] = {};
#pragma unroll
  for (int d = 0; d < kDigitsPerThread; ++d) {
    targets[d] = 0;
    if (!own.has(d)) continue;
    if (args.totals) {
      targets[d] = args.totals[own.first + d];
      in_earlier_chunks[d] = pass.count_of(blockIdx.x, own.first + d);
      continue;
    }
#pragma unroll 16
    for (u32 chunk = 0; chunk < u32(pass.chunk_count); ++chunk) {
      const u32 count = pass.count_of(chunk, own.first + d);
      targets[d] += count;
      in_earlier_chunks[d] += chunk < blockIdx.x ? count : 0;
    }
  }
  count_lower_digits(targets);
#pragma unroll
  for (int d = 0; d < kDigitsPerThread; ++d) {
    if (own.has(d) && args.digit_starts && blockIdx.x == 0) {
      args.digit_starts[own.first + d] = targets[d];
    }
    targets[d] += in_earlier_chunks[d];
  }
}

template <class Key, class Payload>
__global__ void __launch_bounds__(kThreads, sizeof(Key) < 8 && sizeof(Payload) < 8 ? 3 : 2)
    radix_move(const __grid_constant__ RadixMoveArgs args) {
  using Staged = WordOf<(sizeof(Key) > sizeof(Payload) ? sizeof(Key) : sizeof(Payload))>;
  __shared__ u32 rank_to_target[kMaxDigits];
  __shared__ Staged staged[kTileKeys];
  const Digit& digit = args.radix.digit;

  u32 digit_targets[kDigitsPerThread];
  find_chunk_targets(args, digit_targets);

  const u32 end = args.radix.chunk_end();
#pragma unroll 1
  for (u32 tile = args.radix.chunk_begin(); tile < end; tile += kTileKeys) {
    const u32 key_count = smaller(end - tile, u32(kTileKeys));
    const Stretch stretch(key_count);
    const auto sorted_rank = [&](int i) { return i * kThreads + threadIdx.x; };

    const Key* const own_keys = reinterpret_cast<const Key*>(args.keys) + tile + stretch.first;
    Key keys[kKeysPerThread];
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) keys[i] = i < stretch.held ? own_keys[i * kWarpSize] : 0;
    u32 ranks[kKeysPerThread] = {};
    rank_tile(digit, stretch, keys, ranks, [&](int d, u32 first_rank, u32 count) {
      rank_to_target[OwnDigits(digit).first + d] = digit_targets[d] - first_rank;
      digit_targets[d] += count;
    });
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (i < stretch.held) staged[ranks[i]] = keys[i];
    }
    __syncthreads();

    u32 targets[kKeysPerThread] = {};
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (sorted_rank(i) >= key_count) continue;
      const Key key = Key(staged[sorted_rank(i)]);
      targets[i] = rank_to_target[digit.of(key)] + sorted_rank(i);
      reinterpret_cast<Key*>(args.sorted_keys)[targets[i]] = key;
    }
    const Payload* const all_payloads = reinterpret_cast<const Payload*>(args.payloads);
    Payload payloads[kKeysPerThread];
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      const u32 slot = tile + stretch.slot(i);
      payloads[i] = all_payloads && i < stretch.held ? all_payloads[slot] : Payload(slot);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (i < stretch.held) staged[ranks[i]] = payloads[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kKeysPerThread; ++i) {
      if (sorted_rank(i) >= key_count) continue;
      const Payload payload = Payload(staged[sorted_rank(i)]);
      if (sizeof(Payload) == sizeof(u32) && args.widens) {
        reinterpret_cast<i64*>(args.sorted_payloads)[targets[i]] = payload;
      } else {
        reinterpret_cast<Payload*>(args.sorted_payloads)[targets[i]] = payload;
      }
    }
  }
}
