// Folds each run into its place, where a row is one item and the sort has carried the updates.
//
// Sorted updates are contiguous, so a block copies its span's into shared memory with coalesced
// loads, and a thread folds each run from there.
#include "chain.cuh"
#include "runs.cuh"

struct FoldFlatArgs {
  SortedScatter scatter;
};

template <class Fold>
__global__ void __launch_bounds__(kThreads) fold_flat(const __grid_constant__ FoldFlatArgs args) {
  using Word = WordOf<sizeof(typename Fold::Item)>;
  extern __shared__ u128 shared[];
  Word* const staged = reinterpret_cast<Word*>(shared);
  const SortedScatter& scatter = args.scatter;
  const Word* const updates = reinterpret_cast<const Word*>(scatter.payloads);
  const SpanRuns runs = find_runs(scatter, blockIdx.x, true);
  if (runs.count == 0) return;

  const u32 first_slot = runs.bounds[0];
  if constexpr (!Fold::kOverwrites) {
    const u32 slot_count = runs.bounds[runs.count] - first_slot;
#pragma unroll 1
    for (u32 first = 0; first < slot_count; first += kThreads * kChainLoads) {
      u32 slots[kChainLoads];
      bool live[kChainLoads];
      deal_positions(first, slot_count, slots, live);
      Word words[kChainLoads];
#pragma unroll
      for (int i = 0; i < kChainLoads; ++i) words[i] = live[i] ? updates[first_slot + slots[i]] : 0;
      keep_loads_together();
#pragma unroll
      for (int i = 0; i < kChainLoads; ++i) {
        if (live[i]) staged[slots[i]] = words[i];
      }
    }
    __syncthreads();
  }

#pragma unroll 1
  for (u32 run = threadIdx.x; run < runs.count; run += kThreads) {
    const u32 begin = runs.bounds[run], end = runs.bounds[run + 1];
    char* const place = scatter.place_of(begin);
    if constexpr (Fold::kOverwrites) {
      store(place, updates[end - 1]);
    } else {
      Chain<Fold, Word> chain(place, scatter.include_self);
#pragma unroll 4
      for (u32 slot = begin; slot < end; ++slot) chain.append(staged[slot - first_slot]);
      store_anywhere(place, chain.result());
    }
  }
}
