// Folds the long runs that fold_rows and fold_flat set aside: hot keys and hot rows.
//
// A place's chain cannot be split, so the aim is that it never waits for global memory. One warp
// folds from shared memory, a lane a column, while the others fill the next stage. A wide row is
// cut into narrow strips, which different blocks fold side by side.
#include "chain.cuh"
#include "runs.cuh"

struct FoldLongRunsArgs {
  SortedScatter scatter;
  Source updates;
  i64 carried;  // the payloads are the updates themselves
  u64 span_count;
  u64 row_items;
  Divisor strip_count;
  u64 strip_shift;  // log2 of the items in a strip, at most a warp
  Nest<1> slots;    // original position -> updates
  Nest<2> row;      // out, updates
};

constexpr int kFoldUnroll = 16;
constexpr int kStageBytes = 16384;
template <class Word>
constexpr int kStageItems = kStageBytes / (sizeof(Word) < 4 ? 4 : sizeof(Word));

// Loads one column of the slots from `begin` on, as many as a stage holds.
template <class Word>
DEVICE void fill_stage(const FoldLongRunsArgs& args, Word* stage, u32 begin, u32 end, i64 column) {
  constexpr int kLoads = kStageItems<Word> / kThreads;
  const u32 loader = threadIdx.x - kWarpSize;
  const auto slot = [&](int i) { return begin + ((i * kThreads + loader) >> args.strip_shift); };
  Word words[kLoads];
  if (args.carried) {
    const Word* const updates = reinterpret_cast<const Word*>(args.scatter.payloads);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) words[i] = slot(i) < end ? updates[slot(i)] : 0;
  } else {
    u32 positions[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      positions[i] = slot(i) < end ? args.scatter.position_of(slot(i)) : 0;
    }
    i64 rows[1][kLoads];
    args.slots.locate(positions, rows);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      words[i] = slot(i) < end ? args.updates.read<Word>(rows[0][i] + column) : 0;
    }
  }
#pragma unroll
  for (int i = 0; i < kLoads; ++i) stage[i * kThreads + loader] = words[i];
}

// Every thread of the block must call it.
template <class Fold> DEVICE void fold_long_run(const FoldLongRunsArgs& args, Run run, u32 strip) {
  using Word = WordOf<sizeof(typename Fold::Item)>;
  __shared__ Word stages[2][kStageItems<Word>];
  const u32 strip_items = 1u << args.strip_shift;
  const u32 stage_slots = kStageItems<Word> >> args.strip_shift;
  const u64 item = (u64(strip) << args.strip_shift) + (threadIdx.x & (strip_items - 1));
  const bool folds = threadIdx.x < strip_items && item < args.row_items;
  const bool loads = warp_id() > 0 && item < args.row_items;
  const auto [out_column, update_column] = args.row.at(item).of;
  char* const place = args.scatter.place_of(run.begin) + out_column;

  Chain<Fold, Word> chain(place, folds && args.scatter.include_self);
  // Round r fills stage r and folds stage r - 1.
  const u32 length = run.end - run.begin;
#pragma unroll 1
  for (u32 filled = 0, stage = 0; filled < length + stage_slots; filled += stage_slots, stage ^= 1) {
    if (loads && filled < length) {
      fill_stage(args, stages[stage], run.begin + filled, run.end, update_column);
    }
    if (folds && filled > 0) {
      const u32 count = smaller(stage_slots, length - (filled - stage_slots));
      const Word* const column = stages[stage ^ 1] + threadIdx.x;
#pragma unroll kFoldUnroll
      for (u32 i = 0; i < count; ++i) chain.append(column[i * strip_items]);
    }
    __syncthreads();
  }
  if (folds) store_anywhere(place, chain.result());
}

template <class Fold>
__global__ void __launch_bounds__(kWarpSize + kThreads, 2)
    fold_long_runs(const __grid_constant__ FoldLongRunsArgs args) {
  const u32 strip = args.strip_count.remainder(blockIdx.x);
  const u32 group_count = args.strip_count.quotient(gridDim.x);
  // Every warp reads the same records, so all of them meet the same barriers. Neighbouring spans
  // go to different blocks.
#pragma unroll 1
  for (u64 first = args.strip_count.quotient(blockIdx.x); first < args.span_count;
       first += u64(group_count) * kWarpSize) {
    const u64 span = first + u64(group_count) * lane_id();
    const Run found = span < args.span_count ? args.scatter.long_runs[span] : Run{0, 0};
#pragma unroll 1
    for (u32 lanes = __ballot_sync(kAllLanes, found.end > 0); lanes; lanes &= lanes - 1) {
      const int lane = __ffs(lanes) - 1;
      const Run run = {__shfl_sync(kAllLanes, found.begin, lane),
                       __shfl_sync(kAllLanes, found.end, lane)};
      fold_long_run<Fold>(args, run, strip);
    }
  }
}
