// Each loop estimates its sums first. The few that this leaves in doubt are summed again, in full.
#include "exact_folds.h"

#include <new>
#include <type_traits>

#include "../exact_sums.h"

#define NOT_INLINED __attribute__((noinline))

namespace {

// Holds the sum of any terms.
template <class Format> class FullSum {
  using Term = Digits<typename Format::Wide>;

 public:
  DEVICE void add(typename Format::Wide::Bits bits) {
    const Term term(bits);
    digits_[term.first] = digits_[term.first] + term.low;
    digits_[term.first + 1] = digits_[term.first + 1] + term.high;
    marks_ |= term.marks;
  }

  // Leaves the sum empty.
  NOT_INLINED typename Format::Bits take(u64 divisor) {
    LeadingDigits leading;
    for (u64 left = marks_ & ((1ull << Term::kCount) - 1); left; left &= left - 1) {
      const int position = __builtin_ctzll(left);
      leading.take(position, std::exchange(digits_[position], {}));
    }
    return leading.rounded<Format>(std::exchange(marks_, 0), divisor);
  }

 private:
  Int128 digits_[Term::kCount] = {};
  u64 marks_ = 0;
};

template <class Fold> struct Reading {
  using Item = typename Fold::Item;
  using Term = typename Fold::Terms::State;
  static constexpr bool kIsWeighable = !Fold::kIsAlwaysSure;

  DEVICE static Term term(const char* item) { return Fold::Terms::lift(load<Item>(item)); }

  DEVICE static Term weight(const char* address, Weights weights) {
    return weights == Weights::kStates ? load<Term>(address) : term(address);
  }

  DEVICE static Term weighed(const char* item, const char* weight_address, Weights weights) {
    if (!kIsWeighable || weights == Weights::kNone) return term(item);
    return float_multiply(term(item), weight(weight_address, weights));
  }
};

// A table with an estimate for every place.
template <class Fold> struct CellLoops : Reading<Fold> {
  using Item = typename Fold::Item;
  using Reading<Fold>::term;

  struct Cell {
    union {
      typename Fold::State state;
      // Once the place is in doubt: room for its updates, or for their FullSum if that is less.
      struct {
        char* room;
        u32 filled;
      } second;
    };
    u32 count;  // of the updates. Finishing leaves it only where the place is in doubt.
  };

  DEVICE static Cell& cell_at(char* address) { return *reinterpret_cast<Cell*>(address); }

  DEVICE static void fold(char* address, const char* value) {
    Cell& cell = cell_at(address);
    cell.state = Fold::step(cell.state, term(value));
    ++cell.count;
  }

  static void items(const Items& items) {
    each_item<sizeof(Cell), sizeof(Item)>(
        items, [](char* cell, char* value) INLINED { fold(cell, value); }, [](char*) {});
  }

  static void rows(const Rows& rows) {
    each_row<false>(rows, [row = rows.row](char* cell, char* value) INLINED {
      for (i64 c = 0; c < row.extent; ++c) fold(cell + c * row.place, value + c * row.value);
    });
  }

  static void start(const Cells& given) {
    const Cells cells = given;
    for (i64 table = 0; table < cells.table_count; ++table) {
      for (i64 i = 0; i < cells.axis.extent; ++i) {
        cell_at(cells.start.moved(cells.axis, i).value + table * cells.table_bytes) = {
            {Fold::identity()}, 0};
      }
    }
  }

  NOT_INLINED static void finish(const Cells& given, bool divides) {
    const Cells cells = given;
    for (i64 i = 0; i < cells.axis.extent; ++i) {
      const Cursor at = cells.start.moved(cells.axis, i);
      auto state = cell_at(at.value).state;
      u32 count = cell_at(at.value).count;
      for (i64 table = 1; table < cells.table_count; ++table) {
        const Cell& other = cell_at(at.value + table * cells.table_bytes);
        state = Fold::step(state, other.state);
        count += other.count;
      }
      if (!count) continue;
      if (cells.include_self) state = Fold::step(state, term(at.place));
      const auto [item, doubt] = Fold::attempt(state, divides ? count + cells.include_self : 1);
      if (!doubt) store(at.place, item);
      cell_at(at.value).count = doubt ? count : 0;
    }
  }
};

// One more walk brings each place in doubt its updates.
template <class Fold> struct DoubtfulCells : CellLoops<Fold> {
  using Base = CellLoops<Fold>;
  using Base::cell_at, Base::term;
  using Item = typename Fold::Item;
  using Full = FullSum<typename Fold::Format>;
  static constexpr u32 kLongestList = sizeof(Full) / sizeof(Item);

  static i64 room_for(i64 places, i64 updates) {
    return smaller<i64>(places * sizeof(Full), updates * sizeof(Item));
  }

  DEVICE static void collect(char* address, const char* value) {
    auto& cell = cell_at(address);
    if (cell.count > kLongestList) {
      reinterpret_cast<Full*>(cell.second.room)->add(term(value));
    } else if (cell.count && cell.second.filled < cell.count) {  // indices may have changed since
      store(cell.second.room + cell.second.filled++ * sizeof(Item), load<Item>(value));
    }
  }

  // Sums take the room from its start, which is aligned, and lists from its end.
  static bool deal_room(char* table, i64 places, char* room, i64 room_bytes) {
    char *sums = room, *lists = room + room_bytes;
    for (i64 i = 0; i < places; ++i) {
      auto& cell = cell_at(table + i * sizeof(typename Base::Cell));
      if (cell.count > kLongestList) {
        cell.second = {reinterpret_cast<char*>(new (sums) Full), 0};
        sums += sizeof(Full);
      } else if (cell.count) {
        cell.second = {lists -= cell.count * sizeof(Item), 0};
      }
    }
    return lists - sums < room_bytes;
  }

  static void collect_rows(const Rows& rows) {
    each_row<false>(rows, [row = rows.row](char* cell, char* value) INLINED {
      for (i64 c = 0; c < row.extent; ++c) collect(cell + c * row.place, value + c * row.value);
    });
  }

  NOT_INLINED static void finish(const Cells& cells, bool divides) {
    Full spare;
    for (i64 i = 0; i < cells.axis.extent; ++i) {
      const Cursor at = cells.start.moved(cells.axis, i);
      const auto& cell = cell_at(at.value);
      if (!cell.count) continue;
      const auto [room, filled] = cell.second;
      Full& sum = cell.count > kLongestList ? *reinterpret_cast<Full*>(room) : spare;
      for (u32 item = 0; item < filled; ++item) sum.add(term(room + item * sizeof(Item)));
      if (cells.include_self) sum.add(term(at.place));
      store(at.place, sum.take(divides ? cell.count + cells.include_self : 1));
    }
  }
};

// The rows of one place.
template <class Fold> struct RunLoops : Reading<Fold> {
  using Base = Reading<Fold>;
  using Base::term;
  using Item = typename Fold::Item;
  using State = typename Fold::State;
  static constexpr Fixed<sizeof(Item)> kItem = {};

  // The columns' states, field by field, so that a loop over them becomes vectors.
  struct Columns {
    using Field = std::conditional_t<Fold::kIsAlwaysSure, u64, Double>;
    static constexpr int kFields = sizeof(State) / sizeof(Field);
    static constexpr i64 kPitch = kRunStateWords / 3;
    Field* fields;

    DEVICE State operator[](i64 c) const {
      if constexpr (kFields == 2) {
        return {fields[c], fields[kPitch + c]};
      } else {
        return {fields[c], fields[kPitch + c], fields[2 * kPitch + c]};
      }
    }

    DEVICE void set(i64 c, State state) const {
      if constexpr (kFields == 2) {
        const auto [first, second] = state;
        fields[c] = first, fields[kPitch + c] = second;
      } else {
        const auto [first, second, third] = state;
        fields[c] = first, fields[kPitch + c] = second, fields[2 * kPitch + c] = third;
      }
    }
  };

  struct Strip {
    const Run& run;
    i64 first, width;
    Columns columns;
    u64 divisor;

    DEVICE char* target() const { return run.target + first * run.row.place; }
    DEVICE i64 shift() const { return run.value_shift + first * run.row.value; }
  };

  template <class Step, class Weigh>
  DEVICE static void add_row(Columns columns, i64 width, const char* row, Step step, Weigh weigh) {
    INDEPENDENT_STEPS
    for (i64 c = 0; c < width; ++c) {
      columns.set(c, Fold::step(columns[c], weigh(term(row + c * step))));
    }
  }

  template <class Step> DEVICE static void add_rows(const Strip& strip, Step step) {
    const Run run = strip.run;
    const Columns columns = strip.columns;
    const i64 width = strip.width, shift = strip.shift();
    const Lookahead ahead(width, step);
    const i64 distance = smaller(ahead.rows, kTermsAhead);
    const bool is_weighted = Base::kIsWeighable && run.weights != Weights::kNone;
    if (run.begins) {
      for (i64 c = 0; c < width; ++c) columns.set(c, Fold::identity());
    }
    // What the place holds is one more row, before the others.
    for (i64 i = run.begins && run.include_self ? -1 : 0; i < run.count; ++i) {
      ahead.fetch(run.terms[i + distance].value, shift);
      if (is_weighted) {
        const auto weight = Base::weight(run.terms[i].place + run.weight_shift, run.weights);
        add_row(columns, width, run.terms[i].value + shift, step,
                [=](auto value) INLINED { return float_multiply(value, weight); });
      } else {
        add_row(columns, width, i < 0 ? strip.target() : run.terms[i].value + shift,
                i < 0 ? Step{run.row.place} : step, [](auto value) INLINED { return value; });
      }
    }
  }

  // A stride that is known to be that of an item.
  struct Dense : Fixed<sizeof(Item)> {
    DEVICE explicit Dense(i64) {}
  };

  // Gives whether any column is in doubt.
  DEVICE static bool attempt(const Strip& strip, Item* items, Item* doubts) {
    const Columns columns = strip.columns;
    const i64 width = strip.width;
    Item any = 0;
    const auto loop = [&](u64 divisor) INLINED {
      INDEPENDENT_STEPS
      for (i64 c = 0; c < width; ++c) {
        const Attempt<Item> result = Fold::attempt(columns[c], divisor);
        items[c] = result.item;
        doubts[c] = result.doubt;
        any |= result.doubt;
      }
    };
    strip.divisor <= 1 ? loop(1) : loop(strip.divisor);
    return any;
  }

  // Columns go together, so that the rows are not fetched once for each.
  template <int Together>
  NOT_INLINED static void settle(const Strip& strip, Item* items, const Item* doubts) {
    const Run& run = strip.run;
    FullSum<typename Fold::Format> sums[Together];
    for (i64 next = 0; next < strip.width;) {
      i64 chosen[Together], count = 0;
      for (; next < strip.width && count < Together; ++next) {
        chosen[count] = next;
        count += doubts[next] != 0;
      }
      const auto add_terms = [&](const Slot* terms, i64 length) {
        const i64 step = run.row.value, shift = strip.shift(), weight_shift = run.weight_shift;
        const Weights weights = run.weights;
        for (const Slot* slot = terms; slot < terms + length; ++slot) {
          prefetch(slot[kTermsAhead].value, shift + chosen[0] * step);
          const char *const row = slot->value + shift, *const weight = slot->place + weight_shift;
          for (i64 k = 0; k < count; ++k) {
            sums[k].add(Base::weighed(row + chosen[k] * step, weight, weights));
          }
        }
      };
      if (count) run.begins ? add_terms(run.terms, run.count) : run.whole->each_piece(add_terms);
      for (i64 k = 0; k < count; ++k) {
        if (run.include_self) sums[k].add(term(strip.target() + chosen[k] * run.row.place));
        items[chosen[k]] = sums[k].take(strip.divisor);
      }
    }
  }

  template <class Step> struct FoldStrip {
    DEVICE static void run(const Strip& strip) {
      const Axis row = strip.run.row;
      add_rows(strip, Step(row.value));
      if (!strip.run.ends || !strip.run.total) return;
      Item items[kRunColumns], doubts[kRunColumns];
      [[maybe_unused]] const bool has_doubts = attempt(strip, items, doubts);
      if constexpr (!Fold::kIsAlwaysSure) {
        // Clearing many sums would take longer than adding a few rows.
        const bool is_short = strip.run.total < kBatch / 8;
        if (has_doubts) (is_short ? settle<1> : settle<16>)(strip, items, doubts);
      }
      char* const target = strip.target();
      if (row.place == kItem) return void(memcpy(target, items, strip.width * kItem));
      for (i64 c = 0; c < strip.width; ++c) store(target + c * row.place, items[c]);
    }
  };

  template <bool Divides, bool Wide> static void fold(const Run& run) {
    alignas(kCacheLine) u64 own[kRunStateWords];
    const Columns columns = {reinterpret_cast<typename Columns::Field*>(run.states ? run.states : own)};
    for (i64 first = 0; first < run.row.extent; first += kRunColumns) {
      const i64 width = smaller(kRunColumns, run.row.extent - first);
      const Strip strip = {run, first, width, columns, Divides ? run.total : 1};
      // One copy with vectors is enough: the widest that this kind of processor may have.
      if constexpr (!Fold::kIsAlwaysSure && Wide == kMayHaveWideVectors) {
        if (run.row.value == kItem && run.row.place == kItem) {
          run_widest<FoldStrip<Dense>>(strip);
          continue;
        }
      }
      run_plain<FoldStrip<i64>>(strip);
    }
  }
};

// Segments of single numbers.
template <class Fold> struct ThinLoops : Reading<Fold> {
  using Item = typename Fold::Item;

  // Gives how many there were.
  template <class Take> DEVICE static i64 each_term(const ThinSegments& thin, Span span, Take take) {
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
      const i64 count = each_term(thin, span, [&](auto term) INLINED { state = Fold::step(state, term); });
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
  loops.cell_size = sizeof(typename InCells::Cell);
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
