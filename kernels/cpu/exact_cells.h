// Exact means of integers, through a table with a long sum for every place.
#pragma once
#include "exact_terms.h"

template <class Fold> struct CellLoops : Reading<Fold> {
  using Reading<Fold>::term;

  struct Cell {
    u32 count = 0;
    typename Fold::State sum = Fold::identity();
  };

  DEVICE static Cell& cell_at(char* address) { return *reinterpret_cast<Cell*>(address); }

  DEVICE static void fold(char* address, const char* value) {
    Cell& cell = cell_at(address);
    cell = {cell.count + 1, Fold::step(cell.sum, term(value))};
  }

  static void items(const Items& items) {
    each_item<sizeof(Cell), sizeof(typename Fold::Item)>(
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
        cell_at(cells.start.moved(cells.axis, i).value + table * cells.table_bytes) = Cell();
      }
    }
  }

  static void finish(const Cells& given) {
    const Cells cells = given;
    for (i64 i = 0; i < cells.axis.extent; ++i) {
      const Cursor at = cells.start.moved(cells.axis, i);
      auto [count, sum] = cell_at(at.value);
      for (i64 table = 1; table < cells.table_count; ++table) {
        const Cell& other = cell_at(at.value + table * cells.table_bytes);
        sum = Fold::step(sum, other.sum);
        count += other.count;
      }
      if (!count) continue;
      if (cells.include_self) sum = Fold::step(sum, term(at.place));
      store(at.place, Fold::attempt(sum, u64(count) + cells.include_self).item);
    }
  }
};
