// Each loop estimates its sums first. The few that this leaves in doubt are summed again, in full.
#include "exact_folds.h"

#include "exact_cells.h"
#include "exact_runs.h"

namespace {

// Segments of single numbers.
template <class Fold> struct ThinLoops : Reading<Fold> {
  using Item = typename Fold::Item;

  // Gives how many there were.
  template <class Take>
  DEVICE static i64 each_term(const ThinSegments& thin, Span span, Take take) {
    if (!thin.index_size && thin.weights == Weights::kNone) {
      for (i64 p = span.begin; p < span.end; ++p) {
        take(Reading<Fold>::term(thin.x + p * thin.rows.stride));
      }
      return larger<i64>(span.length(), 0);
    }
    i64 count = 0;
    for (i64 p = span.begin; p < span.end; ++p) {
      u64 row = p;
      if (thin.index_size) {
        const char* const index = thin.indices.first + p * thin.indices.step;
        row = thin.index_size == 8 ? load<u64>(index) : u64(load<i32>(index));
        if (!thin.rows.bounds.admit(row)) continue;
      }
      const char* const weight = thin.weight_list.first + p * thin.weight_list.step;
      take(Reading<Fold>::weighed(thin.x + i64(row) * thin.rows.stride, weight, thin.weights));
      ++count;
    }
    return count;
  }

  NOT_INLINED static Item settle(const ThinSegments& given, Span span, u64 divisor) {
    const ThinSegments thin = given;
    FullSum<typename Fold::Format> sum;
    each_term(thin, span, [&](auto term) INLINED { sum.add(term); });
    return sum.take(divisor);
  }

  NOT_INLINED static void fold(const ThinSegments& given, bool divides) {
    const ThinSegments thin = given;
    char fill[sizeof(Item)];
    thin.fill.write(fill, sizeof(Item));
    for (i64 segment = 0; segment < thin.count; ++segment) {
      const Span span = {thin.offsets[segment], thin.offsets[segment + 1]};
      auto state = Fold::identity();
      const i64 count =
          each_term(thin, span, [&](auto term) INLINED { state = Fold::step(state, term); });
      Attempt<Item> result = {load<Item>(fill), 0};
      if (count) result = Fold::attempt(state, divides ? count : 1);
      if constexpr (!Fold::kIsAlwaysSure) {
        if (RARELY(result.doubt)) result.item = settle(given, span, divides ? count : 1);
      }
      store(thin.out + segment * thin.out_step, result.item);
    }
  }
};

template <class Fold, bool Divides> FoldLoops loops_of(std::string_view name) {
  using InCells = CellLoops<Fold>;
  FoldLoops loops = {};
  loops.name = name;
  loops.item_size = sizeof(typename Fold::Item);
  loops.cell_size = sizeof(ExactCell<Fold>);
  loops.is_order_free = true;
  loops.into_cells = {InCells::items, InCells::rows};
  loops.start_cells = InCells::start;
  loops.finish_cells = [](const Cells& cells) { InCells::finish(cells, Divides); };
  loops.fold_run[false] = RunLoops<Fold>::template fold<Divides, false>;
  loops.fold_run[true] = RunLoops<Fold>::template fold<Divides, true>;
  loops.fold_thin_segments = [](const ThinSegments& thin) { ThinLoops<Fold>::fold(thin, Divides); };
  if constexpr (!Fold::kIsAlwaysSure) {
    using InDoubt = DoubtfulCells<Fold>;
    static const DoubtLoops doubts = {InDoubt::room_for, InDoubt::deal_room, InDoubt::collect_rows,
                                      [](const Cells& cells) { InDoubt::finish(cells, Divides); }};
    loops.doubts = &doubts;
  }
  return loops;
}

}  // namespace

#define SUM(...) loops_of<__VA_ARGS__, false>(#__VA_ARGS__)
#define MEAN(...) loops_of<__VA_ARGS__, true>(#__VA_ARGS__ " / count")

const FoldLoops* find_exact_fold(std::string_view name) {
  static const FoldLoops folds[] = {
      SUM(ExactSum<Float16>),     SUM(ExactSum<BFloat16>),    SUM(ExactSum<Float32>),
      SUM(ExactSum<Float64>),     MEAN(ExactSum<Float16>),    MEAN(ExactSum<BFloat16>),
      MEAN(ExactSum<Float32>),    MEAN(ExactSum<Float64>),    MEAN(ExactIntegerSum<i32>),
      MEAN(ExactIntegerSum<u32>), MEAN(ExactIntegerSum<i64>), MEAN(ExactIntegerSum<u64>)};
  return find_among(folds, name);
}
