// The GPU's first reading of float32 and 16-bit sums. It adds in float32 alone, since most GPUs
// that serve inference run doubles at 1/64 of that rate.
#pragma once
#include "ptx.cuh"

#include "../exact_sums.h"

// As RoundedSum, of the bits of two float32.
struct RoundedSingles {
  u32 sum, excess;

  DEVICE RoundedSingles(u32 a, u32 b) : sum(float_add(a, b)) {
    const u32 of_b = float_subtract(sum, a), of_a = float_subtract(sum, of_b);
    excess = float_add(float_subtract(of_a, a), float_subtract(of_b, b));
  }
};

// The true sum is `sum - excess`, give or take the slack, which is not finite after an overflow.
// `shrunk` sums terms too small to overflow, so it tells that from a term that is not finite.
struct alignas(16) SingleEstimate {
  static constexpr u32 kShrink = u32(Float32::kBias - 64) << Float32::kFractionBits;
  u32 sum, excess, slack, shrunk;

  DEVICE static SingleEstimate of_nothing() { return {Float32::kSign, 0, 0, 0}; }
  DEVICE SingleEstimate plus(u32 term) const {
    return plus(term, slack, float_multiply(term, kShrink));
  }
  DEVICE SingleEstimate plus(SingleEstimate other) const {
    return plus(other.sum, float_add_up(slack, other.slack), other.shrunk).less(other.excess);
  }
  DEVICE SingleEstimate plus(u32 term, u32 earlier_slack, u32 shrunk_term) const {
    const RoundedSingles next(sum, term);
    const SingleEstimate rough = {next.sum, excess, earlier_slack, float_add(shrunk, shrunk_term)};
    return rough.less(next.excess);
  }
  DEVICE SingleEstimate less(u32 more_excess) const {
    const RoundedSingles next(excess, more_excess);
    return {sum, next.sum, float_add_up(slack, size_of(next.excess)), shrunk};
  }

  // Sure only if nothing was lost, which is the usual case, and takes no double.
  template <class Format> DEVICE Attempt<typename Format::Bits> as_plain_sum() const {
    const RoundedSingles total(sum, excess ^ Float32::kSign);
    // Ahead of a second rounding, an inexact result takes its odd neighbour.
    constexpr bool kRoundsAgain = sizeof(typename Format::Bits) == 2;
    const bool moves = kRoundsAgain && size_of(total.excess) && total.sum % 2 == 0;
    const u32 towards_truth = (total.sum ^ total.excess) & Float32::kSign ? 1 : -1;
    return {Format::narrow(total.sum + (moves ? towards_truth : 0)),
            slack || !is_finite(total.excess)};
  }

  template <class Format> DEVICE auto as_sum() const {
    const auto plain = as_plain_sum<Format>();
    if (!plain.doubt) return plain;
    return is_finite(slack) ? in_doubles().template as_sum<Format>() : past_finite<Format>();
  }

  template <class Format> DEVICE auto as_mean(u64 count) const {
    return is_finite(slack) ? in_doubles().template as_mean<Format>(count) : past_finite<Format>();
  }

  template <class Format> DEVICE Attempt<typename Format::Bits> past_finite() const {
    return {Format::narrow(shrunk), is_finite(shrunk)};
  }

  DEVICE ShortEstimate in_doubles() const {
    const ShortEstimate leading = {single_to_double(sum), single_to_double(slack)};
    return leading.plus(excess ^ Float32::kSign);
  }

  DEVICE static u32 size_of(u32 bits) { return bits & ~Float32::kSign; }
  DEVICE static bool is_finite(u32 bits) { return size_of(bits) < Float32::kInfinity; }
};

template <> struct EstimateOf<Float32> { using Type = SingleEstimate; };
