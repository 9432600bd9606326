// Exact sums and means: the true result, rounded once.
//
// The terms are first summed in doubles, with a bound on what those additions lost. If both ends of
// that range round to the same item, it is the answer. Otherwise the device reads the terms again,
// and sums them as fixed_point.h does. So an estimate may differ with the order of its terms, but
// the answer cannot.
//
// A device supplies `Double` with its operators, in cuda/ptx.cuh and cpu/arithmetic.h.
#pragma once
#include "fixed_point.h"
#include "folds.h"

template <class Item> struct Attempt {
  Item item;
  Item doubt;  // 0 if the item is right. As wide as it is, which suits vectors.
};

DEVICE Double power_of_two(int exponent) {
  return bit_cast<Double>(u64(exponent + Float64::kBias) << Float64::kFractionBits);
}

// A rounded sum, and exactly how far it is above the true one (Knuth's TwoSum). If anything
// overflows, that is not finite.
struct RoundedSum {
  Double sum, excess;

  DEVICE RoundedSum(Double a, Double b) : sum(a + b) {
    const Double of_b = sum - a, of_a = sum - of_b;
    excess = (of_a - a) + (of_b - b);
  }
};

// The ends of a range that holds a true value. `slack` is a rounded sum of errors, so it counts
// twice, and the range is wide enough for a few more roundings. Without slack it is one point,
// since a tie must be seen as one.
struct Bracket {
  Double low, high;

  DEVICE Bracket(Double middle, Double slack) {
    const Double spread = slack + slack + magnitude(middle) * power_of_two(-50);
    const Double margin = is_above_zero(slack) ? spread : Double{};
    low = middle - margin;
    high = middle - (Double{} - margin);  // keeps the sign of a zero
  }
};

// Below this count, a quotient that is rounded to a double cannot land on a false tie, and its
// remainder is found exactly. From here on, a mean gets some slack.
constexpr u64 kVastCount = 1 << 26;

DEVICE Double slack_for(u64 count, Double sum) {
  return magnitude(sum) * (count < kVastCount ? Double{} : power_of_two(-70));
}

// For terms of float32, whose sum a double nearly always holds. It cannot overflow, so a sum that
// is not finite is the answer.
struct ShortEstimate {
  Double sum, slack;

  DEVICE static ShortEstimate of_nothing() { return {-Double{}, {}}; }
  DEVICE ShortEstimate plus(u32 term) const { return plus(single_to_double(term), slack); }
  DEVICE ShortEstimate plus(ShortEstimate other) const {
    return plus(other.sum, slack + other.slack);
  }
  DEVICE ShortEstimate plus(Double term, Double earlier_slack) const {
    const RoundedSum next(sum, term);
    return {next.sum, earlier_slack + magnitude(next.excess)};
  }

  template <class Format> DEVICE auto as_sum() const {
    const Bracket ends(sum, slack);
    return between<Format>(ends.low, ends.high);
  }

  template <class Format> DEVICE auto as_mean(u64 count) const {
    const Bracket ends(sum, slack + slack_for(count, sum));
    const Double divisor = count_to_double(count);
    return between<Format>(ends.low / divisor, ends.high / divisor);
  }

  template <class Format>
  DEVICE static Attempt<typename Format::Bits> between(Double low, Double high) {
    const auto item = rounded<Format>(low);
    return {item, typename Format::Bits(item ^ rounded<Format>(high))};
  }

  // A 16-bit float is reached by way of float32. Rounding twice does no harm if the first keeps a
  // few more bits, and sets the last of them for anything that it drops.
  template <class Format> DEVICE static typename Format::Bits rounded(Double value) {
    constexpr u64 kDropped = sizeof(typename Format::Bits) == 2 ? (1ull << 40) - 1 : 0;
    const u64 bits = bit_cast<u64>(value);
    const u64 kept = (bits | ((bits & kDropped) + kDropped)) & ~kDropped;
    return Format::narrow(double_to_single(bit_cast<Double>(kept)));
  }
};

// For terms of float64. The true sum is `sum - excess`, give or take the slack.
struct LongEstimate {
  Double sum, excess, slack;

  DEVICE static LongEstimate of_nothing() { return {-Double{}, {}, {}}; }
  DEVICE LongEstimate plus(u64 term) const {
    const RoundedSum next(sum, bit_cast<Double>(term));
    return LongEstimate{next.sum, excess, slack}.less(next.excess);
  }
  DEVICE LongEstimate plus(LongEstimate other) const {
    const LongEstimate both = {sum, excess, slack + other.slack};
    return both.plus(bit_cast<u64>(other.sum)).less(other.excess);
  }
  DEVICE LongEstimate less(Double more_excess) const {
    const RoundedSum next(excess, more_excess);
    return {sum, next.sum, slack + magnitude(next.excess)};
  }

  template <class> DEVICE Attempt<u64> as_sum() const {
    const Bracket ends(excess, slack);
    return between(sum - ends.low, sum - ends.high);
  }

  // The quotient of the leading double, corrected by its remainder and the excess.
  template <class> DEVICE Attempt<u64> as_mean(u64 count) const {
    const RoundedSum total(sum, -excess);
    const Double divisor = count_to_double(count), quotient = total.sum / divisor;
    const Double head = leading_half(quotient), divisor_head = leading_half(divisor);
    const Double overshoot = ((head * divisor_head - total.sum) + head * (divisor - divisor_head)) +
                             (quotient - head) * divisor;
    const LongEstimate mean =
        LongEstimate{quotient, overshoot, slack + slack_for(count, total.sum)}.less(total.excess);
    const Bracket ends(mean.excess, mean.slack);
    Attempt<u64> result =
        mean.between(quotient - ends.low / divisor, quotient - ends.high / divisor);
    const Double size = magnitude(total.sum);
    const bool may_underflow = is_above_zero(power_of_two(-900) - size);
    result.doubt |= may_underflow ? bit_cast<u64>(size + slack) : 0;
    return result;
  }

  // Of 26 bits, so that a product with another half is exact.
  DEVICE static Double leading_half(Double value) {
    return bit_cast<Double>(bit_cast<u64>(value) >> 27 << 27);
  }

  DEVICE Attempt<u64> between(Double low, Double high) const {
    const u64 overflowed = bit_cast<u64>(slack - slack);
    return {bit_cast<u64>(low), (bit_cast<u64>(low) ^ bit_cast<u64>(high)) | overflowed};
  }
};

template <class Wide> struct EstimateOf { using Type = ShortEstimate; };
template <> struct EstimateOf<Float64> { using Type = LongEstimate; };

// An exact fold is order-free. It takes the states of an ordinary one, its `Terms`, so that reading
// and weighing are the same. In place of lift() it has a second step(), and in place of finish()
// attempt(), which gives the sum over a divisor: 1, or for a mean the count.
template <class FloatFormat>
struct ExactSum
    : FoldBase<typename FloatFormat::Bits, typename EstimateOf<typename FloatFormat::Wide>::Type> {
  using Format = FloatFormat;
  using Terms = FloatAdd<Format>;
  using State = typename EstimateOf<typename Format::Wide>::Type;
  static constexpr bool kIsAlwaysSure = false;

  DEVICE static State identity() { return State::of_nothing(); }
  template <class Next> DEVICE static State step(State sum, Next next) { return sum.plus(next); }
  DEVICE static auto attempt(State state, u64 divisor) {
    return divisor == 1 ? state.template as_sum<Format>() : state.template as_mean<Format>(divisor);
  }
};

template <class T> struct ExactIntegerSum : FoldBase<T, Int128> {
  using Terms = IntegerMean<T>;
  static constexpr bool kIsAlwaysSure = true;

  DEVICE static Int128 step(Int128 sum, Int128 other) { return sum + other; }
  DEVICE static Int128 step(Int128 sum, u64 term) {
    return sum + (kIsSigned<T> ? Int128::of(i64(term)) : Int128::of(term));
  }
  // Floors as IntegerMean does. A mean fits one word, so the high word is a remainder.
  DEVICE static Attempt<T> attempt(Int128 sum, u64 divisor) {
    const u64 flip = u64(i64(sum.high) >> 63);
    if (sum.high == flip) return {T(((sum.low ^ flip) / divisor) ^ flip), 0};
    LongDivision division = {divisor, 0, sum.high ^ flip, sum.low ^ flip};
    for (int left = 64; left > 0;) left -= division.bring_down(left);
    return {T(division.quotient ^ flip), 0};
  }
};

// The true mean of integers, as the bits of the nearest float of their size.
template <class T> struct IntegerMeanAsFloat : ExactIntegerSum<T> {
  DEVICE static Attempt<T> attempt(Int128 sum, u64 divisor) {
    if constexpr (sizeof(T) == 8) {
      return {T(rounded<Float64>(sum, divisor)), 0};
    } else {
      return {T(rounded<Float32>(sum, divisor)), 0};
    }
  }

  template <class Format> DEVICE static u64 rounded(Int128 sum, u64 divisor) {
    const u64 sign = i64(sum.high) < 0 ? Format::kSign : 0;
    const Int128 size = sign ? Int128{~sum.low, ~sum.high} + Int128{1, 0} : sum;
    if (!(size.low | size.high)) return 0;
    // Doubles hold both, so their quotient is rounded once.
    if (sizeof(T) == 8 && !size.high && !((size.low | divisor) >> 53)) {
      return sign | bit_cast<u64>(count_to_double(size.low) / count_to_double(divisor));
    }
    LongDivision division = {divisor, 0, size.high, size.low};
    int exponent = 64;  // of the quotient's last bit
    // 55 bits are enough to round to any format.
    while (!(division.quotient >> 54)) {
      exponent -= division.bring_down(leading_zeros(division.quotient | 1));
    }
    const int zeros = leading_zeros(division.quotient);
    const bool has_more = division.remainder || division.rest;
    return sign | rounded_size<Format>(division.quotient << zeros, exponent + 63 - zeros, has_more);
  }
};
