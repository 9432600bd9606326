// Folds many updates into few places with no sort, where order does not matter: a histogram.
//
// Each warp folds its share into a table of its own in shared memory. The lanes that name one cell
// fold among themselves first, so a cell has one writer at a time. A block then folds its warps'
// tables into one, and merge_tables folds those of the blocks.
#include "indices.cuh"
#include "nest.cuh"
#include "peers.cuh"
#include "tables.cuh"

struct FoldTablesArgs {
  Source updates;
  u64 item_count;
  u64 cell_bits;
  u64 marks_at;  // bytes into shared memory
  Tables tables;
  Indices indices;
  Nest<3> items;  // cells, indices, updates
};

constexpr int kTableLoads = 8;
constexpr int kMaxCellBits = 14;

template <class Fold>
DEVICE void fold_share(const FoldTablesArgs& args, typename Fold::State* states,
                       Mark<Fold>* marks) {
  using Item = typename Fold::Item;
  const u32 end = u32(args.item_count);
#pragma unroll 1
  for (u32 first = blockIdx.x * kThreads * kTableLoads; first < end;
       first += gridDim.x * kThreads * kTableLoads) {
    u32 positions[kTableLoads];
    bool live[kTableLoads];
    deal_positions(first, end, positions, live);
    i64 offsets[3][kTableLoads];
    args.items.locate(positions, offsets);
    auto& [cells, index_offsets, update_offsets] = offsets;
    Item items[kTableLoads] = {};
#pragma unroll
    for (int i = 0; i < kTableLoads; ++i) {
      if (live[i]) items[i] = args.updates.read<Item>(update_offsets[i]);
    }
    args.indices.resolve(index_offsets, live, cells);
#pragma unroll
    for (int i = 0; i < kTableLoads; ++i) {
      const u32 cell = u32(cells[i]);
      const u32 peers = peers_of<kMaxCellBits>(cell, u32(args.cell_bits), live[i]);
      const auto state = fold_peers<Fold>(lift_at<Fold>(items[i], positions[i]), peers);
      if (is_first_of(peers)) {
        states[cell] = Fold::step(states[cell], state);
        marks[cell] = Fold::kCounts ? marks[cell] + __popc(peers) : 1;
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
  State* const states = reinterpret_cast<State*>(shared);
  Mark<Fold>* const marks =
      reinterpret_cast<Mark<Fold>*>(reinterpret_cast<char*>(shared) + args.marks_at);
  const u32 cell_count = u32(args.tables.cell_count);
  for (u32 i = threadIdx.x; i < kWarps * cell_count; i += kThreads) {
    states[i] = Fold::identity();
    marks[i] = 0;
  }
  __syncthreads();
  fold_share<Fold>(args, states + warp_id() * cell_count, marks + warp_id() * cell_count);
  __syncthreads();

#pragma unroll 1
  for (u32 cell = threadIdx.x; cell < cell_count; cell += kThreads) {
    State state = Fold::identity();
    u32 count = 0;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) {
      state = Fold::step(state, states[w * cell_count + cell]);
      count += marks[w * cell_count + cell];
    }
    args.tables.state<State>(blockIdx.x, cell) = state;
    args.tables.count(blockIdx.x, cell) = count;
  }
}
