// One column of the updates of a run, as long_folds.cuh asks for its terms.
#pragma once
#include "exact_sums.cuh"
#include "runs.cuh"

template <class Fold> struct RunColumn {
  const SortedScatter& scatter;
  i64 offset;  // within a row of updates

  template <int N, class Take> DEVICE u32 lift_each(u64 first, u32 step, u64 end, Take take) const {
    u32 slots[N];
#pragma unroll
    for (int i = 0; i < N; ++i) slots[i] = smaller(u32(first) + i * step, u32(end) - 1);
    typename Fold::Item items[N];
    scatter.read_updates(slots, [&](int) { return offset; }, items);
    u32 count = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const bool live = u32(first) + i * step < u32(end);
      take(i, live ? lift_at<Fold>(items[i], slots[i]) : Fold::identity());
      count += live;
    }
    return count;
  }
};

// Adds what the place holds to the tally of its run, and writes their exact sum there.
template <class Fold, class Team>
DEVICE void write_exactly(const Team& team, Tally<Fold> tally,
                          const RunColumn<TermsOf<Fold>>& terms, Range run, bool divides,
                          char* place) {
  using Item = typename Fold::Item;
  using Word = WordOf<sizeof(Item)>;
  const bool writes = team.leads() && run.length();
  auto own = TermsOf<Fold>::identity();
  if (writes && terms.scatter.include_self) {
    own = TermsOf<Fold>::lift(Item(load_anywhere<Word>(place)));
    tally = {Fold::step(tally.state, own), tally.count + 1};
  }
  const Item item = finish_exactly(team, tally, terms, run, divides, own);
  if (writes) store_anywhere(place, Word(item));
}
