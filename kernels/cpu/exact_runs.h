// The exact sum of the rows of one place or segment.
#pragma once
#include <type_traits>

#include "exact_terms.h"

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
    // The hardware fetches the rest of a long row.
    const i64 fetched = smaller(width * kItem, 8 * kCacheLine);
    const bool is_weighted = Base::kIsWeighable && run.weights != Weights::kNone;
    if (run.begins) {
      for (i64 c = 0; c < width; ++c) columns.set(c, Fold::identity());
    }
    // What the place holds is one more row, before the others.
    for (i64 i = run.begins && run.include_self ? -1 : 0; i < run.count; ++i) {
      const char* const later = run.terms[i + kTermsAhead / 2].value;
      for (i64 line = 0; line < fetched; line += kCacheLine) prefetch(later, shift + line);
      prefetch(later, shift + fetched - 1);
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
        const i64 first = shift + chosen[0] * step, taken = count;
        for (const Slot* slot = terms; slot < terms + length; ++slot) {
          sums[0].add(Base::weighed(slot->value + first, slot->place + weight_shift, weights));
          if constexpr (Together > 1) {
            prefetch(slot[kTermsAhead].value, first);
            const char *const row = slot->value + shift, *const weight = slot->place + weight_shift;
            for (i64 k = 1; k < taken; ++k) {
              sums[k].add(Base::weighed(row + chosen[k] * step, weight, weights));
            }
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
    u64* const words = run.states ? run.states : own;
    const Columns columns = {reinterpret_cast<typename Columns::Field*>(words)};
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
