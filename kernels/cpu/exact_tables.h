// What a table of sums needs of each dtype: reading terms, and rounding the sums into their places.
#pragma once
#include <type_traits>

#include "exact_terms.h"
#include "sum_table.h"

template <class Fold> DEVICE double term_as_double(const char* item) {
  return number(Reading<Fold>::term(item));
}

template <class Fold> struct ReadTerms {
  using Item = typename Fold::Item;

  DEVICE static void run(const Terms& given) {
    const Terms terms = given;
    Item any = 0;
    const auto loop = [&](auto step) INLINED {
      INDEPENDENT_STEPS
      for (i64 i = 0; i < terms.count; ++i) {
        const char* const item = terms.first + i * step;
        terms.doubles[i] = term_as_double<Fold>(item);
        any |= load<Item>(item) == Fold::Format::kSign ? Item(~0ull) : 0;
      }
    };
    terms.step == sizeof(Item) ? loop(Fixed<sizeof(Item)>()) : loop(terms.step);
    *terms.has_negative_zero = any;
  }
};

// Where every place may be written, it does not matter which were reached, unless one holds a NaN
// whose bits must stay. Finishing is then little more than a conversion.
template <class Fold> struct StartFromOwn {
  using Item = typename Fold::Item;

  DEVICE static void run(const Starting& job) {
    const auto [at, line, can_hold_own] = job;
    Item any = line.place != sizeof(Item) || line.value != kSumBytes;
    INDEPENDENT_STEPS
    for (i64 i = 0, count = any ? 0 : line.extent; i < count; ++i) {
      const char* const item = at.place + i * sizeof(Item);
      reinterpret_cast<double*>(at.value)[i] = term_as_double<Fold>(item);
      any |= Fold::Format::is_nan(load<Item>(item)) ? Item(~0ull) : 0;
    }
    if (any) *can_hold_own = false;
  }
};

// Finishes a stretch of places at a time, in loops that become vectors.
template <class Fold, bool Divides> class TableLoops {
 public:
  DEVICE static void run(const Finishing& job) {
    const Axis line = job.cells.axis;
    const i64 most = line.value == kSumBytes ? kStretch : 1;
    for (i64 done = 0; done < line.extent; done += most) {
      const Cursor at = job.cells.start.moved(line, done);
      TableLoops(job, at, smaller(most, line.extent - done)).finish();
    }
  }

 private:
  using Item = typename Fold::Item;
  using Format = typename Fold::Format;
  static constexpr i64 kStretch = 256;
  static constexpr Fixed<sizeof(Item)> kItem = {};
  static constexpr bool kHasLongTerms = sizeof(Item) == sizeof(double);
  alignas(kCacheLine) static constexpr u64 kZeros[kStretch] = {};

  // A stretch of each plane of one table.
  struct Planes {
    const double *sums, *excesses, *slacks;
    const u64* counts;

    DEVICE LongEstimate operator[](i64 i) const { return {sums[i], excesses[i], slacks[i]}; }
    DEVICE bool is_reached(i64 i) const {
      return (bit_cast<u64>(sums[i]) ^ Float64::kSign) | counts[i];
    }
  };

  DEVICE TableLoops(const Finishing& job, Cursor at, i64 count)
      : job_(job), at_(at), count_(count) {}

  DEVICE void finish() {
    Planes planes = planes_of(0);
    if (job_.table->holds_own && write_if_exact(planes)) return;
    read_places();
    for (i64 table = 1; table < job_.cells.table_count; ++table) {
      planes = merged(planes, planes_of(table));
    }
    if (!round_if_exact(planes) && attempt(planes)) mark_doubts();
    write_places();
  }

  DEVICE bool adds_own() const { return job_.cells.include_self && !job_.table->holds_own; }

  // What a place holds is one more term, and -0 is none.
  DEVICE void read_places() {
    const i64 step = job_.cells.axis.place;
    own_ = reinterpret_cast<char*>(copies_);
    if (!adds_own()) {
      std::fill_n(copies_, count_, Format::kSign);
    } else if (step == kItem) {
      own_ = at_.place;
    } else {
      for (i64 i = 0; i < count_; ++i) copies_[i] = load<Item>(at_.place + i * step);
    }
  }

  DEVICE Planes planes_of(i64 number) const {
    const i64 shift = number * job_.cells.table_bytes;
    const auto& table =
        *reinterpret_cast<const SumTable*>(reinterpret_cast<const char*>(job_.table) + shift);
    const auto plane = [&](SumTable::Plane which) INLINED -> const void* {
      if (!table.has[which]) return kZeros;
      return at_.value + shift + which * table.plane_bytes;
    };
    return {static_cast<const double*>(plane(SumTable::kSums)),
            static_cast<const double*>(plane(SumTable::kExcesses)),
            static_cast<const double*>(plane(SumTable::kSlacks)),
            static_cast<const u64*>(plane(SumTable::kCounts))};
  }

  DEVICE Planes merged(Planes first, Planes second) {
    INDEPENDENT_STEPS
    for (i64 i = 0, count = count_; i < count; ++i) {
      const LongEstimate both = first[i].plus(second[i]);
      sums_[i] = both.sum, excesses_[i] = both.excess, slacks_[i] = both.slack;
      counts_[i] = first.counts[i] + second.counts[i];
    }
    return {sums_, excesses_, slacks_, counts_};
  }

  DEVICE bool has_losses(Planes planes) const {
    if (planes.excesses == static_cast<const void*>(kZeros)) return false;
    u64 any = 0;
    for (i64 i = 0, count = count_; i < count; ++i) {
      any |= bit_cast<u64>(planes.excesses[i]) | bit_cast<u64>(planes.slacks[i]);
    }
    return any;
  }

  DEVICE bool write_if_exact(Planes planes) const {
    if (!job_.table->needs_only_rounding() && (Divides || kHasLongTerms || has_losses(planes))) {
      return false;
    }
    char* const first = at_.place;
    INDEPENDENT_STEPS
    for (i64 i = 0, count = count_; i < count; ++i) {
      if constexpr (kHasLongTerms) {
        store(first + i * kItem, planes.sums[i] - planes.excesses[i]);
      } else {
        store(first + i * kItem, ShortEstimate::rounded<Format>(planes.sums[i]));
      }
    }
    return true;
  }

  // The usual case for short terms: nothing was lost, and nothing is by adding the place's own.
  // Then a place that no update reached comes out as it was.
  DEVICE bool round_if_exact(Planes planes) {
    if constexpr (kHasLongTerms || Divides) {
      return false;
    } else {
      if (!adds_own() || has_losses(planes)) return false;
      const char* const own = own_;
      Exactness exactness;
      INDEPENDENT_STEPS
      for (i64 i = 0, count = count_; i < count; ++i) {
        const Item old = load<Item>(own + i * kItem);
        const double sum = exactness.add(planes.sums[i], number(Format::widen(old)));
        items_[i] = ShortEstimate::rounded<Format>(sum);
        is_written_[i] = items_[i] ^ old;
      }
      return exactness.holds();
    }
  }

  // Gives whether any place is in doubt.
  DEVICE bool attempt(Planes planes) {
    const char* const own = own_;
    const bool include_self = job_.cells.include_self;
    const Item always = job_.table->holds_own ? Item(~0ull) : 0;
    INDEPENDENT_STEPS
    for (i64 i = 0, count = count_; i < count; ++i) {
      const u64 term = bit_cast<u64>(term_as_double<Fold>(own + i * kItem));
      const u64 divisor = Divides ? larger<u64>(planes.counts[i] + include_self, 1) : 1;
      const Attempt<Item> result = Fold::attempt(as_state(planes[i].plus(term)), divisor);
      items_[i] = result.item;
      doubts_[i] = result.doubt;
      is_written_[i] = always | (planes.is_reached(i) ? Item(~0ull) : 0);
    }
    Item any = 0;
    for (i64 i = 0, count = count_; i < count; ++i) {
      any |= doubts_[i] &= is_written_[i];
      is_written_[i] &= doubts_[i] ? 0 : Item(~0ull);
    }
    return any;
  }

  // For short terms, two doubles become one, whose last bit is set if the rest is not zero. Ties of
  // a short format, even times a count, end in a zero, so it lies on the same side of each.
  DEVICE static typename Fold::State as_state(LongEstimate estimate) {
    if constexpr (kHasLongTerms) {
      return estimate;
    } else {
      const RoundedSum total(estimate.sum, -estimate.excess);
      const u64 bits = bit_cast<u64>(total.sum);
      const u64 is_too_large = ~(bits ^ bit_cast<u64>(total.excess)) >> 63;
      const double odd = number((bits - is_too_large) | 1);
      const double rounded = is_above_zero(magnitude(total.excess)) ? odd : total.sum;
      // The excess of a sum that is not finite is NaN.
      return {is_above_zero(magnitude(estimate.excess)) ? rounded : estimate.sum, estimate.slack};
    }
  }

  DEVICE void mark_doubts() const {
    job_.has_doubts->store(true, std::memory_order_relaxed);
    for (i64 i = 0; i < count_; ++i) {
      if (doubts_[i]) store(at_.value + i * kSumBytes, kInDoubt);
    }
  }

  DEVICE void write_places() {
    using Unaligned __attribute__((aligned(1))) = Item;
    char* const first = at_.place;
    const i64 step = job_.cells.axis.place, count = count_;
    if (job_.owns_places && step == kItem) {
      INDEPENDENT_STEPS
      for (i64 i = 0; i < count; ++i) {
        const Item kept = is_written_[i] ? 0 : Item(~0ull), item = items_[i];
        store(first + i * kItem, Item(item ^ ((item ^ load<Item>(first + i * kItem)) & kept)));
      }
      return;
    }
    // Wide vectors can store some of their lanes.
    if (sizeof(Item) >= 4 && step == kItem) {
      INDEPENDENT_STEPS
      for (i64 i = 0; i < count; ++i) {
        const Item item = items_[i];
        if (is_written_[i]) reinterpret_cast<Unaligned*>(first)[i] = item;
      }
      return;
    }
    u16 written[kStretch];
    i64 length = 0;
    for (i64 i = 0; i < count; ++i) {
      written[length] = u16(i);
      length += is_written_[i] != 0;
    }
    for (i64 i = 0; i < length; ++i) store(first + written[i] * step, items_[written[i]]);
  }

  const Finishing& job_;
  const Cursor at_;
  const i64 count_;
  const char* own_;
  alignas(kCacheLine) double sums_[kStretch], excesses_[kStretch], slacks_[kStretch];
  u64 counts_[kStretch];
  Item copies_[kStretch], items_[kStretch], is_written_[kStretch], doubts_[kStretch];
};
