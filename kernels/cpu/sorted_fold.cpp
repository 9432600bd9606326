// A counting sort puts the slots into buckets by the address of their place, keeping their order.
// There are no more buckets than slots, so where x is larger than that, places share a bucket and
// are sorted within it.
#include "sorted_fold.h"

#include <functional>

#include "pool.h"

namespace {

struct Buckets {
  const char* lowest;
  int shift = 0;
  i64 count;

  explicit Buckets(const IndexMap& slots) {
    const Nest places = slots.places();
    i64 span = 0;
    lowest = places.start.place;
    for (const Axis& axis : places.axes) {
      lowest += smaller<i64>(0, (axis.extent - 1) * axis.place);
      span += (axis.extent - 1) * std::abs(axis.place);
    }
    while (span >> shift >= most_for(slots)) ++shift;
    count = (span >> shift) + 1;
  }

  static i64 most_for(const IndexMap& slots) {
    return smaller(slots.nest.size(), 2 * slots.places().size());
  }

  i64 of(const Slot& slot) const { return (slot.place - lowest) >> shift; }
};

// Leaves in `ends` where each bucket ends.
void fill_buckets(const IndexMap& slots, const Buckets& buckets, i64* ends, Slot* sorted) {
  const Owner everything;
  std::fill_n(ends, buckets.count, 0);
  each_batch(slots.nest, slots.selector, &everything, [&](const Slot* batch, i64 count) {
    for (i64 i = 0; i < count; ++i) ++ends[buckets.of(batch[i])];
  });
  i64 total = 0;
  for (i64 b = 0; b < buckets.count; ++b) total += std::exchange(ends[b], total);
  // Indices may change between the two passes. Then some slots stay empty, and others are lost.
  std::fill_n(sorted, total + kTermsAhead, Slot{});
  each_batch(slots.nest, slots.selector, &everything, [&](const Slot* batch, i64 count) {
    for (i64 i = 0; i < count; ++i) {
      if (i + 16 < count) {
        prefetch(reinterpret_cast<char*>(sorted + ends[buckets.of(batch[i + 16])]));
      }
      i64& end = ends[buckets.of(batch[i])];
      if (end < total) sorted[end++] = batch[i];
    }
  });
  for (i64 b = 1; b < buckets.count; ++b) ends[b] = larger(ends[b], ends[b - 1]);
}

// Most buckets are in order already, or hold a slot or two.
void sort_by_place(Slot* first, Slot* last) {
  const auto by_place = [](const Slot& a, const Slot& b) { return std::less()(a.place, b.place); };
  if (std::is_sorted(first, last, by_place)) return;
  if (last - first > 16) return std::stable_sort(first, last, by_place);
  for (Slot* next = first + 1; next < last; ++next) {
    for (Slot* at = next; at > first && by_place(*at, at[-1]); --at) std::swap(*at, at[-1]);
  }
}

void fold_runs(const Slot* first, const Slot* last, Axis row, void (*fold_run)(const Run&),
               bool include_self) {
  const Lookahead target(row.extent, row.place);
  Run run = {first, 0, 0, 0, row, Weights::kNone, nullptr, nullptr, include_self, true, true, 0};
  for (; run.terms < last; run.terms += run.count) {
    char* const place = run.terms->place;
    for (run.count = 1; run.terms + run.count < last && run.terms[run.count].place == place;) {
      ++run.count;
    }
    if (!place) continue;
    target.fetch(run.terms[run.count + 4].place);
    run.total = run.count + include_self;
    run.target = place;
    fold_run(run);
  }
}

}  // namespace

i64 sorted_fold_scratch(const IndexMap& map) {
  IndexMap slots = map;
  pop_row(slots.nest);
  return (slots.nest.size() + kTermsAhead) * sizeof(Slot) +
         Buckets::most_for(slots) * sizeof(i64);
}

void sorted_fold(const IndexMap& map, const FoldLoops& fold, bool include_self,
                 const Tuning& tuning, char* scratch) {
  IndexMap slots = map;
  const Axis row = pop_row(slots.nest);
  const Buckets buckets(slots);
  Slot* const sorted = reinterpret_cast<Slot*>(scratch);
  i64* const ends = reinterpret_cast<i64*>(sorted + slots.nest.size() + kTermsAhead);
  fill_buckets(slots, buckets, ends, sorted);

  const i64 bytes = bytes_walked(map.nest, fold.item_size), threads = tuning.threads_for(bytes);
  const i64 parts = smaller(buckets.count, tuning.parts_for(bytes));
  const auto start_of = [&](i64 bucket) { return sorted + (bucket ? ends[bucket - 1] : 0); };
  share(parts, threads, [&](i64 part, i64) {
    const auto [begin, end] = part_of(buckets.count, part, parts);
    for (i64 b = begin; b < end; ++b) sort_by_place(start_of(b), start_of(b + 1));
  });
  share(parts, threads, [&](i64 part, i64) {
    const auto [begin, end] = part_of(buckets.count, part, parts);
    fold_runs(start_of(begin), start_of(end), row, fold.fold_run[tuning.wide_vectors],
              include_self);
  });
}
