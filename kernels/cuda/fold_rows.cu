// Folds each run of sorted slots into its place: the general scatter, for rows of any width.
//
// A block takes a span of slots and a strip of the row. It lists the runs first, so that every
// thread has one to fold however many duplicates there are.
#include "chain.cuh"
#include "runs.cuh"

struct FoldRowsArgs {
  SortedScatter scatter;
  u64 row_words;
  Divisor strip_count;
  Divisor strip_words;
};

template <class Fold, class Word>
DEVICE void append_rows(Chain<Fold, Word>& chain, const Source& updates, i64 column,
                        const i64* rows, u32 count) {
#pragma unroll 1
  for (u32 first = 0; first < count; first += kChainLoads) {
    Word words[kChainLoads];
#pragma unroll
    for (int i = 0; i < kChainLoads; ++i) {
      if (first + i < count) words[i] = updates.read<Word>(rows[first + i] + column);
    }
#pragma unroll
    for (int i = 0; i < kChainLoads; ++i) {
      if (first + i < count) chain.append(words[i]);
    }
  }
}

// Left to itself, ptxas spills some variants to fit one more block on a multiprocessor.
template <class Fold, class Word>
__global__ void __launch_bounds__(kThreads, sizeof(Word) < 8 ? 4 : 3)
    fold_rows(const __grid_constant__ FoldRowsArgs args) {
  extern __shared__ u128 shared[];
  // The offsets of the rows to read: one a slot, or for an overwrite one a run.
  i64* const rows = reinterpret_cast<i64*>(shared);
  const SortedScatter& scatter = args.scatter;
  const u32 strip = args.strip_count.remainder(blockIdx.x);
  const SpanRuns runs = find_runs(scatter, args.strip_count.quotient(blockIdx.x), strip == 0);
  if (runs.count == 0) return;

  const u32 first_slot = runs.bounds[0];
  const u32 row_count = Fold::kOverwrites ? runs.count : runs.bounds[runs.count] - first_slot;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < row_count; i += kThreads) {
    const u32 slot = Fold::kOverwrites ? runs.bounds[i + 1] - 1 : first_slot + i;
    rows[i] = scatter.slots.at(scatter.position_of(slot)).of[0];
  }
  __syncthreads();

#pragma unroll 1
  for (u32 task = threadIdx.x; task < runs.count * u32(args.strip_words.value); task += kThreads) {
    const u32 run = args.strip_words.quotient(task);
    const u64 word = strip * args.strip_words.value + args.strip_words.remainder(task);
    if (word >= args.row_words) continue;
    const auto [out_column, update_column] = scatter.row.at(word).of;
    const u32 begin = runs.bounds[run];
    char* const place = scatter.place_of(begin) + out_column;
    if constexpr (Fold::kOverwrites) {
      store(place, scatter.updates.read<Word>(rows[run] + update_column));
    } else {
      Chain<Fold, Word> chain(place, scatter.include_self);
      append_rows(chain, scatter.updates, update_column, rows + (begin - first_slot),
                  runs.bounds[run + 1] - begin);
      store_anywhere(place, chain.result());
    }
  }
}
