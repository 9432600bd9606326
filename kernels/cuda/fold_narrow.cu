// Folds each run into its place, where a row is one item or a few.
//
// Such rows give a block few chains to fold, and each would wait for memory at every step. So all
// its threads first bring the span's updates to shared memory, and the chains run from there.
#include "chain.cuh"
#include "runs.cuh"

struct FoldNarrowArgs {
  SortedScatter scatter;  // its row has one axis
  Divisor row_items;
  u64 pitch;  // items from one staged column to the next, in whole Quads
};

// What a chain reads from the stage at a time.
template <class Word> struct Quad {
  static constexpr u32 kItems = sizeof(Word) < 8 ? 4 : 2;
  using Bits = WordOf<kItems * sizeof(Word)>;
  Word at[kItems];
};

template <class Word>
DEVICE void stage_columns(const FoldNarrowArgs& args, Word* staged, u32 first_slot,
                          u32 slot_count) {
  const i64 item_step = args.scatter.row.axes[0].strides[1];
  // The last slot is repeated to fill its Quad.
  const u32 padded = (slot_count + Quad<Word>::kItems - 1) & -Quad<Word>::kItems;
  const u32 end = padded * u32(args.row_items.value);
#pragma unroll 1
  for (u32 first = 0; first < end; first += kThreads * kChainLoads) {
    u32 items[kChainLoads], slots[kChainLoads];
    bool live[kChainLoads];
    deal_positions(first, end, items, live);
#pragma unroll
    for (int i = 0; i < kChainLoads; ++i) {
      slots[i] = first_slot + smaller(args.row_items.quotient(items[i]), slot_count - 1);
    }
    Word words[kChainLoads];
    const auto column = [&](int i) { return args.row_items.remainder(items[i]); };
    args.scatter.read_updates(slots, [&](int i) { return column(i) * item_step; }, words);
    keep_loads_together();
#pragma unroll
    for (int i = 0; i < kChainLoads; ++i) {
      if (!live[i]) continue;
      staged[column(i) * u32(args.pitch) + args.row_items.quotient(items[i])] = words[i];
    }
  }
}

template <class Fold, class Word>
DEVICE void append_staged(Chain<Fold, Word>& chain, const Word* column, u32 begin, u32 end) {
  using Four = Quad<Word>;
#pragma unroll 2
  for (u32 first = begin & -Four::kItems; first < end; first += Four::kItems) {
    const auto bits = *reinterpret_cast<const typename Four::Bits*>(column + first);
    const Four quad = bit_cast<Four>(bits);
#pragma unroll
    for (u32 i = 0; i < Four::kItems; ++i) {
      if (first + i - begin < end - begin) chain.append(quad.at[i]);
    }
  }
}

template <class Fold>
__global__ void __launch_bounds__(kThreads, 4)
    fold_narrow(const __grid_constant__ FoldNarrowArgs args) {
  using Word = WordOf<sizeof(typename Fold::Item)>;
  extern __shared__ u128 shared[];
  Word* const staged = reinterpret_cast<Word*>(shared);
  const SortedScatter& scatter = args.scatter;
  const SpanRuns runs =
      find_runs(scatter.keys, scatter.span_at(blockIdx.x), scatter.long_runs, true);
  if (runs.count == 0) return;

  const u32 first_slot = runs.bounds[0];
  if constexpr (!Fold::kOverwrites) {
    stage_columns(args, staged, first_slot, runs.bounds[runs.count] - first_slot);
    __syncthreads();
  }
#pragma unroll 1
  for (u32 task = threadIdx.x; task < runs.count * u32(args.row_items.value); task += kThreads) {
    const u32 run = args.row_items.quotient(task), column = args.row_items.remainder(task);
    const u32 begin = runs.bounds[run], end = runs.bounds[run + 1];
    const auto& item_steps = scatter.row.axes[0].strides;
    char* const place = scatter.place_of(scatter.keys[begin]) + column * item_steps[0];
    if constexpr (Fold::kOverwrites) {
      Word last[1];
      scatter.read_updates({end - 1}, [&](int) { return column * item_steps[1]; }, last);
      store(place, last[0]);
    } else {
      Chain<Fold, Word> chain(place, scatter.include_self);
      append_staged(chain, staged + column * u32(args.pitch), begin - first_slot, end - first_slot);
      store_anywhere(place, chain.result());
    }
  }
}
