// The tables that fold_tables leaves for merge_tables: one a block, with a cell for each number of
// `out` that an index can reach.
#pragma once
#include "folds.cuh"

struct Tables {
  char* states;  // [table][cell]
  u32* counts;   // of the updates in each; for a fold that does not count, 0 or not
  u64 table_count;
  u64 cell_count;

  template <class State> DEVICE State& state(u32 table, u32 cell) const {
    return reinterpret_cast<State*>(states)[table * u32(cell_count) + cell];
  }
  DEVICE u32& count(u32 table, u32 cell) const { return counts[table * u32(cell_count) + cell]; }
};
