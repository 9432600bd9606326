// Counts how often each digit occurs in each chunk of keys.
//
// The first pass also makes the keys, which saves reading them back.
#include "keys.cuh"
#include "radix.cuh"

struct RadixCountArgs {
  char* keys;
  RadixPass radix;
};

struct MakeKeysArgs {
  char* keys;
  RadixPass radix;
  KeyMaker maker;
};

constexpr int kCountLoads = 4;

// `read(slots, live, keys)` supplies kCountLoads keys.
template <class Key, class Read> DEVICE void count_chunk(const RadixPass& pass, Read read) {
  __shared__ u32 counters[kWarps][kMaxDigits];
  pass.digit.clear_warp_counters(counters[warp_id()]);
  const u32 end = pass.chunk_end();
#pragma unroll 1
  for (u32 first = pass.chunk_begin(); first < end; first += kThreads * kCountLoads) {
    u32 slots[kCountLoads];
    bool live[kCountLoads];
    deal_positions(first, end, slots, live);
    Key keys[kCountLoads];
    read(slots, live, keys);
#pragma unroll
    for (int i = 0; i < kCountLoads; ++i) {
      pass.digit.count_in_warp(counters[warp_id()], keys[i], live[i]);
    }
  }
  __syncthreads();
  for (u32 value = threadIdx.x; value < u32(pass.digit.count); value += kThreads) {
    u32 count = 0;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) count += counters[w][value];
    pass.count_of(blockIdx.x, value) = count;
  }
}

template <class Key>
__global__ void __launch_bounds__(kThreads)
    radix_count(const __grid_constant__ RadixCountArgs args) {
  const Key* const stored = reinterpret_cast<const Key*>(args.keys);
  count_chunk<Key>(args.radix, [&](const auto& slots, const auto&, auto& keys) {
    // Clamped rather than skipped: the ballots leave too few predicates to issue these together.
    const u32 last = args.radix.chunk_end() - 1;
#pragma unroll
    for (int i = 0; i < kCountLoads; ++i) keys[i] = stored[smaller(slots[i], last)];
  });
}

template <class Key>
__global__ void __launch_bounds__(kThreads) make_keys(const __grid_constant__ MakeKeysArgs args) {
  Key* const stored = reinterpret_cast<Key*>(args.keys);
  count_chunk<Key>(args.radix, [&](const auto& slots, const auto& live, auto& keys) {
    args.maker.make(slots, live, keys);
#pragma unroll
    for (int i = 0; i < kCountLoads; ++i) {
      if (live[i]) stored[slots[i]] = keys[i];
    }
  });
}
