// A counting sort of slots into buckets by the address of their place, which keeps their order.
#pragma once
#include "places.h"
#include "pool.h"

// From the lowest place to the highest.
struct Reach {
  char* lowest;
  i64 bytes = 0;
  int unit_shift = 0;  // every place lies a multiple of 2**unit_shift from the lowest

  explicit Reach(const IndexMap& map) {
    const Nest places = map.places();
    lowest = places.start.place;
    u64 strides = 1ull << 62;
    for (const Axis& axis : places.axes) {
      lowest += smaller<i64>(0, (axis.extent - 1) * axis.place);
      bytes += (axis.extent - 1) * std::abs(axis.place);
      strides |= axis.place;
    }
    unit_shift = __builtin_ctzll(strides);
  }
};

// Threads each take a stretch of the slots, and have counters of their own.
struct CountingSort {
  i64 buckets, threads;
  i64* counters;  // `threads` rows of `buckets`

  // `list(nest, use)` calls `use(bucket, entry)` for each entry of some of the slots.
  //
  // Indices may change between the two passes. Then some positions keep what `clear(span)` put
  // there, and some entries are lost or lie in the wrong bucket.
  template <class List, class Clear, class Put>
  void run(const Nest& slots, const List& list, const Clear& clear, const Put& put) {
    threads = slots.axes.size() ? smaller(threads, slots.axes[0].extent) : 1;
    const auto stretch = [&](i64 number) {
      Nest some = slots;
      if (threads > 1) some.keep(0, part_of(slots.axes[0].extent, number, threads));
      return some;
    };
    share(threads, threads, [&](i64 number, i64) {
      i64* const counts = counters + number * buckets;
      std::fill_n(counts, buckets, 0);
      list(stretch(number), [counts](i64 bucket, const auto&) INLINED { ++counts[bucket]; });
    });
    i64 total = 0;
    for (i64 bucket = 0; bucket < buckets; ++bucket) {
      for (i64 number = 0; number < threads; ++number) {
        total += std::exchange(counters[number * buckets + bucket], total);
      }
    }
    share(threads, threads, [&](i64 number, i64) { clear(part_of(total, number, threads)); });
    share(threads, threads, [&](i64 number, i64) {
      i64* const next = counters + number * buckets;
      list(stretch(number), [=](i64 bucket, const auto& entry) INLINED {
        if (next[bucket] < total) put(next[bucket]++, entry);
      });
    });
    counters += (threads - 1) * buckets;
    for (i64 b = 1; b < buckets; ++b) counters[b] = larger(counters[b], counters[b - 1]);
  }

  // Once it has run.
  i64 start_of(i64 bucket) const { return bucket ? counters[bucket - 1] : 0; }
};
