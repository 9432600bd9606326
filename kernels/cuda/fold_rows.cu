// Folds each run of sorted slots into its place: the general scatter, for rows of any width.
//
// A block takes a span of slots and a strip of the row. It lists the runs first, so that every
// thread has one to fold however many duplicates there are. Where no sort came before, a span is
// whole lists, and the block sorts the slots that it owns.
#include "chain.cuh"
#include "owners.cuh"
#include "runs.cuh"

struct FoldRowsArgs {
  SortedScatter scatter;
  u64 row_words;
  Divisor strip_count;
  Divisor strip_words;
  u64 longest_alone;  // a longer run is a warp's tree, where order does not matter
  i64 divides;        // an exact sum by its count
  Owners owners;
};

struct BlockRuns {
  SortedKeys keys;
  SpanRuns runs;
  const i64* rows;  // the offsets of the updates: one a slot, or for an overwrite one a run
};

// One number of each row, as a second reading asks for its terms.
template <class Fold> struct RowColumn {
  const Source& updates;
  const i64* rows;
  i64 offset;

  template <int N, class Take> DEVICE u32 lift_each(u64 first, u32 step, u64 end, Take take) const {
    u32 count = 0;
#pragma unroll
    for (u32 slot = u32(first); count < N && slot < end; slot += step, ++count) {
      take(count, Fold::lift(updates.read<typename Fold::Item>(rows[slot] + offset)));
    }
    return count;
  }
};

template <class Fold, class Word>
DEVICE void append_rows(Chain<Fold, Word>& chain, const Source& updates, i64 column,
                        const i64* rows, u32 begin, u32 step, u32 end) {
#pragma unroll 1
  for (u32 first = begin; first < end; first += kChainLoads * step) {
    Word words[kChainLoads];
#pragma unroll
    for (int i = 0; i < kChainLoads; ++i) {
      if (first + i * step < end) words[i] = updates.read<Word>(rows[first + i * step] + column);
    }
#pragma unroll
    for (int i = 0; i < kChainLoads; ++i) {
      if (first + i * step < end) chain.append(words[i]);
    }
  }
}

// Every thread of the block must call it.
template <class Fold> DEVICE BlockRuns list_runs(const FoldRowsArgs& args, char* memory) {
  const SortedScatter& scatter = args.scatter;
  const Owners& owners = args.owners;
  const u32 group = args.strip_count.quotient(blockIdx.x);
  SortedKeys keys = scatter.keys;
  const u32* positions = reinterpret_cast<const u32*>(scatter.payloads);
  Run span = scatter.span_at(owners.count.quotient(group));
  if (!keys.data) {
    u64* const own_keys = reinterpret_cast<u64*>(memory + owners.keys_at);
    u32* const own_positions = reinterpret_cast<u32*>(memory + owners.positions_at);
    const u32 owner = owners.count.remainder(group);
    span = {0, owners.sort_own(owner, span.begin, span.end, own_keys, own_positions)};
    keys = {memory + owners.keys_at, true, span.end, keys.ignored};
    positions = own_positions;
  }
  const bool records = args.strip_count.remainder(blockIdx.x) == 0;
  const SpanRuns runs = find_runs(keys, span, scatter.long_runs, records);
  i64* const rows = reinterpret_cast<i64*>(memory);
  if (runs.count == 0) return {keys, runs, rows};

  const u32 first_slot = runs.bounds[0];
  const u32 row_count = Fold::kOverwrites ? runs.count : runs.bounds[runs.count] - first_slot;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < row_count; i += kThreads) {
    const u32 slot = Fold::kOverwrites ? runs.bounds[i + 1] - 1 : first_slot + i;
    rows[i] = scatter.slots.at(scatter.carried ? slot : positions[slot]).of[0];
  }
  __syncthreads();
  return {keys, runs, rows};
}

// Teams of one lane fold the short runs, and teams of a warp the others. Gives whether it left one.
template <class Fold, class Word>
DEVICE bool fold_runs(const FoldRowsArgs& args, const BlockRuns& block, u32 team_shift) {
  const SortedScatter& scatter = args.scatter;
  const u32* const bounds = block.runs.bounds;
  const Lanes team = {1u << team_shift};
  const u32 task_count = block.runs.count * u32(args.strip_words.value);
  bool left_one = false;
#pragma unroll 1
  for (u32 first = warp_id() * kWarpSize >> team_shift; first < task_count;
       first += kThreads >> team_shift) {
    const u32 task = first + (lane_id() >> team_shift);
    const u32 run = args.strip_words.quotient(smaller(task, task_count - 1));
    const u64 word = args.strip_count.remainder(blockIdx.x) * args.strip_words.value +
                     args.strip_words.remainder(task);
    const u32 begin = bounds[run] - bounds[0], length = bounds[run + 1] - bounds[run];
    const bool is_long = Fold::kOrderFree && length > args.longest_alone;
    const bool has_task = task < task_count && word < args.row_words && is_long == bool(team_shift);
    left_one |= is_long;
    // In an exact sum a lane with no task keeps in step, with a run of no slots.
    if (kIsExact<Fold> ? !team.any(has_task) : !has_task) continue;
    const u32 end = has_task ? begin + length : begin;

    const auto columns = scatter.row.at(has_task ? word : 0);
    char* const place = scatter.place_of(block.keys[bounds[run]]) + columns.of[0];
    if constexpr (Fold::kOverwrites) {
      store(place, scatter.updates.read<Word>(block.rows[run] + columns.of[1]));
    } else {
      const bool writes = has_task && team.leads(), has_own = writes && scatter.include_self;
      Chain<Fold, Word> chain(place, has_own);
      append_rows(chain, scatter.updates, columns.of[1], block.rows, begin + team.rank(),
                  team.count, end);
      if constexpr (Fold::kOrderFree) chain.join(team);
      if constexpr (kIsExact<Fold>) {
        const auto terms_at = [&](u32 offset) {
          return RowColumn<TermsOf<Fold>>{scatter.updates, block.rows, columns.of[1] + offset};
        };
        const Word result =
            chain.exact_result(team, terms_at, {begin, end}, args.divides, {place, has_own});
        if (writes) store_anywhere(place, result);
      } else if (writes) {
        store_anywhere(place, chain.result());
      }
    }
  }
  return left_one;
}

// Left to itself, ptxas spills some variants to fit one more block on a multiprocessor.
template <class Fold, class Word>
__global__ void __launch_bounds__(kThreads, kIsExact<Fold> ? 2 : 3)
    fold_rows(const __grid_constant__ FoldRowsArgs args) {
  extern __shared__ u128 shared[];
  const BlockRuns block = list_runs<Fold>(args, reinterpret_cast<char*>(shared));
  if constexpr (Fold::kOrderFree) {
    constexpr u32 kWarpShift = 5;
#pragma unroll 1
    for (u32 team_shift = 0; team_shift <= kWarpShift; team_shift += kWarpShift) {
      const bool left_one = fold_runs<Fold, Word>(args, block, team_shift);
      if (!__syncthreads_or(left_one)) break;
    }
  } else {
    fold_runs<Fold, Word>(args, block, 0);
  }
}
