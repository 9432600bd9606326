// Teams for the second reading of sums in a table, whose terms lie unsorted among all the others.
//
// Each lane of a warp has one cell. The warp reads the updates again, and hands each to its lane:
//   items.read_for_lanes(first, end, lanes, terms)
// reads the positions `first + i * kWarpSize + lane`, and gives kWarpSize or more for no lane.
#pragma once
#include "exact_sums.cuh"

constexpr int kSieveLoads = 4;
constexpr u32 kSieveStep = kSieveLoads * kWarpSize;

// The lanes that name this one.
DEVICE u32 givers_of(u32 named) {
  u32 givers = __ballot_sync(kAllLanes, named < kWarpSize);
#pragma unroll
  for (u32 bit = 1; bit < kWarpSize; bit *= 2) {
    givers &= __ballot_sync(kAllLanes, named & bit) ^ (lane_id() & bit ? 0 : kAllLanes);
  }
  return givers;
}

// Adds up the digit that is asked for, and as many after it as there are further totals.
template <class Format, class Items, int Count>
DEVICE void sift(Tally<DigitSum> (&totals)[Count], const DigitTerms<Format, Items>& digits,
                 Range range, u32 step) {
#pragma unroll 1
  for (u64 first = range.begin; first < range.end; first += step) {
    u32 lanes[kSieveLoads];
    typename Format::Bits terms[kSieveLoads];
    digits.terms.read_for_lanes(first, range.end, lanes, terms);
#pragma unroll
    for (int i = 0; i < kSieveLoads; ++i) {
      if (!__any_sync(kAllLanes, lanes[i] < kWarpSize)) continue;
      const u32 givers = givers_of(lanes[i]), peers = shuffle(givers, lanes[i]);
#pragma unroll
      for (u32 d = 0; d < Count; ++d) {
        const DigitTerms<Format, Items> digit = {digits.terms, digits.position + d};
        const DigitTotal sum =
            fold_peers<DigitSum>(digit.digit_of(terms[i]), lanes[i] < kWarpSize ? peers : 0);
        const DigitTotal given = shuffle(sum, __ffs(givers) - 1);
        if (givers) totals[d].add(given, 0);
      }
    }
  }
}

struct WarpSieve {
  DEVICE bool leads() const { return true; }
  DEVICE bool any(bool own) const { return __any_sync(kAllLanes, own); }
  template <class Digits>
  DEVICE void fold(Tally<DigitSum>& total, const Digits& digits, Range range) const {
    Tally<DigitSum> totals[1];
    sift(totals, digits, range, kSieveStep);
    total = totals[0];
  }
};

// All the warps have the same cells, and share the updates. Those may be very many, so each pass
// takes the next digit too.
struct BlockSieve : WholeBlock {
  mutable Tally<DigitSum> ahead = {};
  mutable u32 ahead_position = ~0u;

  template <class Digits>
  DEVICE void fold(Tally<DigitSum>& total, const Digits& digits, Range range) const {
    if (digits.position == ahead_position) {
      total = ahead;
    } else {
      Tally<DigitSum> totals[2];
      sift(totals, digits, {range.begin + warp_id() * kSieveStep, range.end}, kWarps * kSieveStep);
      total = totals[0];
      ahead = totals[1];
      ahead_position = digits.position + 1;
    }
    total_columns(total, strips);
  }
};
