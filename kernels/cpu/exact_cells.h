// Exact sums through a table with an estimate for every place.
#pragma once
#include <new>

#include "exact_terms.h"

// `count` is of the updates. Finishing leaves it only where the place is in doubt.
template <class Fold, class State = typename Fold::State> struct ExactCell {
  u32 count = 0;
  State kept = Fold::identity();

  DEVICE State state() const { return kept; }
  DEVICE void add(typename Fold::Terms::State term) { kept = Fold::step(kept, term); }
};

// In 16 bytes, so that no cell lies across two cache lines.
template <class Fold> struct ExactCell<Fold, ShortEstimate> {
  static constexpr u64 kMostSlack = 0x7fd00000;
  u32 count = 0;
  u32 slack = 0;  // the high word of a double, rounded up
  Double sum = Fold::identity().sum;

  DEVICE ShortEstimate state() const { return {sum, bit_cast<Double>(u64(slack) << 32)}; }

  DEVICE void add(u32 term) {
    const RoundedSum next(sum, single_to_double(term));
    const Double lost = magnitude(next.excess);
    sum = next.sum;
    if (RARELY(is_above_zero(lost))) {
      slack = u32(smaller((bit_cast<u64>(state().slack + lost) >> 32) + 1, kMostSlack));
    }
  }
};

template <class Fold> struct CellLoops : Reading<Fold> {
  using Cell = ExactCell<Fold>;
  using Reading<Fold>::term;

  DEVICE static Cell& cell_at(char* address) { return *reinterpret_cast<Cell*>(address); }

  DEVICE static void fold(char* address, const char* value) {
    cell_at(address).add(term(value));
    ++cell_at(address).count;
  }

  static void items(const Items& items) {
    const Axis axis = items.axis;
    const Bounds bounds = items.component.bounds;
    const i64 stride = items.component.stride;
    const auto one = [&](Cursor at) INLINED {
      u64 index = load<u64>(at.index);
      if (bounds.admit(index)) fold(at.place + i64(index) * stride, at.value);
    };
    Cursor at = items.start;
    i64 left = axis.extent;
    // A step is too long for the processor to look many cells ahead by itself.
    for (; left >= kTermsAhead + 4; left -= 4) {
      prefetch(at.index, kItemsAhead * axis.index);
      prefetch(at.value, kItemsAhead * axis.value);
      for (int i = 0; i < 4; ++i, at = at.moved(axis, 1)) {
        prefetch(at.place, i64(load<u64>(at.index + kTermsAhead * axis.index) * stride));
        one(at);
      }
    }
    for (; left; --left, at = at.moved(axis, 1)) one(at);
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
        cell_at(cells.start.moved(cells.axis, i).value + table * cells.table_bytes) = Cell();
      }
    }
  }

  NOT_INLINED static void finish(const Cells& given, bool divides) {
    const Cells cells = given;
    for (i64 i = 0; i < cells.axis.extent; ++i) {
      const Cursor at = cells.start.moved(cells.axis, i);
      auto state = cell_at(at.value).state();
      u32 count = cell_at(at.value).count;
      for (i64 table = 1; table < cells.table_count; ++table) {
        const Cell& other = cell_at(at.value + table * cells.table_bytes);
        state = Fold::step(state, other.state());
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
template <class Fold> struct DoubtfulCells : Reading<Fold> {
  using Reading<Fold>::term;
  using Item = typename Fold::Item;
  using Full = FullSum<typename Fold::Format>;
  static constexpr u32 kLongestList = sizeof(Full) / sizeof(Item);

  // What a finished cell becomes.
  struct Doubt {
    u32 count;
    u32 filled;
    char* room;  // for a list of the updates, or for their FullSum if that is smaller
  };

  DEVICE static Doubt& cell_at(char* address) { return *reinterpret_cast<Doubt*>(address); }

  static i64 room_for(i64 places, i64 updates) {
    return smaller<i64>(places * sizeof(Full), updates * sizeof(Item));
  }

  DEVICE static void collect(char* address, const char* value) {
    auto& cell = cell_at(address);
    if (cell.count > kLongestList) {
      reinterpret_cast<Full*>(cell.room)->add(term(value));
    } else if (cell.count && cell.filled < cell.count) {  // indices may have changed since
      store(cell.room + cell.filled++ * sizeof(Item), load<Item>(value));
    }
  }

  DEVICE static void fetch_room(Slot slot) {
    const auto& cell = cell_at(slot.place);
    if (cell.count > kLongestList) {
      reinterpret_cast<const Full*>(cell.room)->fetch_for(term(slot.value));
    } else if (cell.count) {
      prefetch(cell.room, cell.filled * sizeof(Item));
    }
  }

  // Sums take the room from its start, which is aligned, and lists from its end.
  static bool deal_room(char* table, i64 places, char* room, i64 room_bytes) {
    char *sums = room, *lists = room + room_bytes;
    for (i64 i = 0; i < places; ++i) {
      auto& cell = cell_at(table + i * sizeof(ExactCell<Fold>));
      if (cell.count > kLongestList) {
        cell = {cell.count, 0, reinterpret_cast<char*>(new (sums) Full)};
        sums += sizeof(Full);
      } else if (cell.count) {
        cell = {cell.count, 0, lists -= cell.count * sizeof(Item)};
      }
    }
    return lists - sums < room_bytes;
  }

  static void collect_rows(const Rows& rows) {
    const Axis row = rows.row;
    const Slot* const slots = rows.slots;
    // A cell must have arrived before its room can be asked for.
    for (i64 i = -2 * kTermsAhead, count = rows.count; i < count; ++i) {
      if (i + 2 * kTermsAhead < count) prefetch(slots[i + 2 * kTermsAhead].place);
      if (const u64 next = i + kTermsAhead; next < u64(count)) fetch_room(slots[next]);
      for (i64 c = 0; i >= 0 && c < row.extent; ++c) {
        collect(slots[i].place + c * row.place, slots[i].value + c * row.value);
      }
    }
  }

  NOT_INLINED static void finish(const Cells& cells, bool divides) {
    Full spare;
    for (i64 i = 0; i < cells.axis.extent; ++i) {
      const Cursor at = cells.start.moved(cells.axis, i);
      const auto [count, filled, room] = cell_at(at.value);
      if (!count) continue;
      Full& sum = count > kLongestList ? *reinterpret_cast<Full*>(room) : spare;
      for (u32 item = 0; item < filled; ++item) sum.add(term(room + item * sizeof(Item)));
      if (cells.include_self) sum.add(term(at.place));
      store(at.place, sum.take(divides ? count + cells.include_self : 1));
    }
  }
};
