// Folds the tables of fold_tables into `out`, a warp to a cell.
#include "nest.cuh"
#include "peers.cuh"
#include "tables.cuh"

struct MergeTablesArgs {
  char* out;
  i64 include_self;
  Tables tables;
  Nest<1> cells;  // out
};

template <class Fold>
__global__ void __launch_bounds__(kThreads)
    merge_tables(const __grid_constant__ MergeTablesArgs args) {
  using Item = typename Fold::Item;
  using State = typename Fold::State;
  using Word = WordOf<sizeof(Item)>;
  const u32 cell = blockIdx.x * kWarps + warp_id();
  if (cell >= args.tables.cell_count) return;

  State state = Fold::identity();
  u32 count = 0;
#pragma unroll 8
  for (u32 table = lane_id(); table < u32(args.tables.table_count); table += kWarpSize) {
    state = Fold::step(state, args.tables.state<State>(table, cell));
    count += args.tables.count(table, cell);
  }
  state = fold_peers<Fold>(state, kAllLanes);
  count = fold_peers<IntegerAdd<u32>>(count, kAllLanes);
  if (lane_id() > 0 || count == 0) return;

  char* const place = args.out + args.cells.at(cell).of[0];
  if (args.include_self) {
    state = Fold::step(lift_at<Fold>(Item(load_anywhere<Word>(place)), kBeforeAll), state);
  }
  store_anywhere(place, Word(Fold::finish(state, count + args.include_self)));
}
