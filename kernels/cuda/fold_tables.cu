// Folds many updates into few cells with no sort, where order does not matter: a histogram.
//
// Each warp folds its share of a piece into a table of its own in shared memory. The lanes that
// name one cell fold among themselves first, as a tree, so a cell has one writer at a time. A block
// then folds its warps' tables into one, and merge_tables folds those of the blocks.
#include "tables.cuh"

struct FoldTablesArgs {
  Tables tables;
  u64 marks_at;  // bytes into shared memory
};

constexpr int kTableLoads = 8;
constexpr int kMaxCellBits = 14;

// It is empty for a table that its bucket has no use for. The whole warp must call it.
DEVICE Range piece_of(const Buckets& buckets, u32 table) {
  u32 bucket = 0;
#pragma unroll
  for (u32 step = kWarpSize; step > 0; step /= kWarpSize) {
    const u32 probe = bucket + (lane_id() + 1) * step;
    const bool is_passed = probe < buckets.count && buckets.first_table(probe) <= table;
    bucket += step * __popc(__ballot_sync(kAllLanes, is_passed));
  }
  const u64 length = buckets.piece_items.value;
  const u64 begin = buckets.start(bucket) + (table - buckets.first_table(bucket)) * length;
  return {begin, smaller(begin + length, u64(buckets.start(bucket + 1)))};
}

template <class Fold>
DEVICE void fold_into_table(const Tables& tables, u32 begin, u32 end, u32 first_cell,
                            typename Fold::State* states, Marks<Fold> marks) {
#pragma unroll 1
  for (u32 first = begin; first < end; first += kThreads * kTableLoads) {
    u32 positions[kTableLoads], cells[kTableLoads];
    bool live[kTableLoads];
    typename Fold::Item items[kTableLoads];
    deal_positions(first, end, positions, live);
    tables.read(positions, live, cells, items);
#pragma unroll
    for (int i = 0; i < kTableLoads; ++i) {
      const u32 peers = peers_of<kMaxCellBits>(cells[i], u32(tables.buckets.cell_shift), live[i]);
      const auto state = fold_peers<Fold>(state_of<Fold>(items[i], positions[i]), peers);
      if (is_first_of(peers)) {
        const u32 cell = first_cell + cells[i];
        states[cell] = Fold::step(states[cell], state);
        marks.set(cell, marks.are_counts() ? marks[cell] + __popc(peers) : 1);
      }
      __syncwarp();
    }
  }
}

template <class Fold>
__global__ void __launch_bounds__(kThreads, 2)
    fold_tables(const __grid_constant__ FoldTablesArgs args) {
  using State = typename Fold::State;
  extern __shared__ u128 shared[];
  const Tables& tables = args.tables;
  Range& found = *reinterpret_cast<Range*>(shared);
  if (warp_id() == 0) {
    const Range piece = piece_of(tables.buckets, blockIdx.x);
    if (lane_id() == 0) found = piece;
  }
  __syncthreads();
  const Range piece = found;
  __syncthreads();
  if (piece.begin >= piece.end) return;

  State* const states = reinterpret_cast<State*>(shared);
  const Marks<Fold> marks = {reinterpret_cast<char*>(shared) + args.marks_at, bool(tables.divides)};
  const u32 cell_count = u32(tables.cell_count);
  for (u32 i = threadIdx.x; i < kWarps * cell_count; i += kThreads) {
    states[i] = Fold::identity();
    marks.set(i, 0);
  }
  __syncthreads();
  fold_into_table(tables, u32(piece.begin), u32(piece.end), warp_id() * cell_count, states, marks);
  __syncthreads();

#pragma unroll 1
  for (u32 cell = threadIdx.x; cell < cell_count; cell += kThreads) {
    Tally<Fold> tally = {states[cell], marks[cell]};
#pragma unroll
    for (int w = 1; w < kWarps; ++w) {
      tally.add(states[w * cell_count + cell], marks[w * cell_count + cell]);
    }
    const u32 at = blockIdx.x * cell_count + cell;
    tables.state<State>(at) = tally.state;
    Marks<Fold>{tables.marks, marks.divides}.set(at, u32(tally.count));
  }
}
