// out[s] = the fold of x[indices[p]] * weights[p] over the positions p of segment s.
//
// A block takes a few segments and a strip of the row, and a thread folds one word of one segment
// in registers. A segment that dwarfs the others in its block would leave them idle while it waits
// for memory, so the whole block loads its rows instead, and its own threads fold from shared
// memory.
#include "chain.cuh"
#include "nest.cuh"
#include "offsets.cuh"

struct SegmentReduceArgs {
  const char* x;
  const char* weights;
  char* out;
  Source fill;
  Offsets offsets;
  Indices indices;  // without components where position p reads x[p]
  i64 x_step, index_step, weight_step;  // bytes from one position to the next
  i64 out_step;                         // and from one segment to the next
  u64 row_words;
  u64 block_segments;
  Divisor strip_count;
  Divisor strip_words;
  u64 longest_segment;  // of those that are always left to their own threads
  Nest<3> row;          // x, weights, out
};

// Stands for a weight format where there are no weights.
struct Unweighted {
  using Bits = u8;
};
template <class Weight> constexpr bool kWeighs = sizeof(typename Weight::Bits) > 1;

constexpr int kOwnLoads = 6;  // each holds a predicate, and a thread has seven
constexpr int kSharedLoads = 4;

template <class Word, class Weight, int N> struct Terms {
  Word words[N];
  typename Weight::Bits weights[N];
  bool found[N];
};

// One word of the row, as a thread reads and folds it.
template <class Fold, class Word, class Weight> struct Column {
  const SegmentReduceArgs& args;
  i64 x_offset, weight_offset;

  // Loads the terms at `first`, `first + step` and so on, as far as they lie before `end`.
  template <int N> DEVICE Terms<Word, Weight, N> load_terms(u64 first, u32 step, u64 end) const {
    Terms<Word, Weight, N> terms;
    i64 index_offsets[N], places[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const u64 position = first + i * step;
      terms.found[i] = position < end;
      index_offsets[i] = position * args.index_step;
      places[i] = x_offset + position * args.x_step;
    }
    args.indices.resolve(index_offsets, terms.found, places);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (!terms.found[i]) continue;
      terms.words[i] = load<Word>(args.x + places[i]);
      if constexpr (kWeighs<Weight>) {
        const i64 offset = weight_offset + (first + i * step) * args.weight_step;
        terms.weights[i] = load<typename Weight::Bits>(args.weights + offset);
      }
    }
    return terms;
  }

  template <int N>
  DEVICE static void append(Chain<Fold, Word>& chain, const Terms<Word, Weight, N>& terms, u32 i) {
    if (!terms.found[i]) return;
    if constexpr (kWeighs<Weight>) {
      const auto weight = Weight::widen(terms.weights[i]);
      chain.append(terms.words[i], [=](auto state) { return float_multiply(state, weight); });
    } else {
      chain.append(terms.words[i]);
    }
  }

  DEVICE void fold_alone(Chain<Fold, Word>& chain, Segment segment) const {
#pragma unroll 1
    for (u64 first = segment.begin; first < segment.end; first += kOwnLoads) {
      const auto terms = load_terms<kOwnLoads>(first, 1, segment.end);
#pragma unroll
      for (int i = 0; i < kOwnLoads; ++i) append(chain, terms, i);
    }
  }

  // Every thread of the block must call it. Those that `load` take every block_segments-th
  // position, from the `team`-th on; those that `fold` own the segment.
  DEVICE void fold_together(Chain<Fold, Word>& chain, Segment segment, u32 team, bool loads,
                            bool folds) const {
    __shared__ Terms<Word, Weight, kThreads * kSharedLoads> stage;
    const u32 teams = u32(args.block_segments), width = u32(args.strip_words.value);
    const u32 round = teams * kSharedLoads;
    const u64 end = loads ? segment.end : 0;
    // Each round's loads are in flight while the round before is folded.
#pragma unroll 1
    for (u64 first = segment.begin; first < segment.end + round; first += round) {
      const auto terms = load_terms<kSharedLoads>(first + team, teams, end);
      if (folds && first > segment.begin) {
#pragma unroll 4
        for (u32 p = 0; p < round; ++p) append(chain, stage, (p - team) * width + threadIdx.x);
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kSharedLoads; ++i) {
        if (!loads) continue;
        const u32 at = i * teams * width + threadIdx.x;
        stage.found[at] = terms.found[i];
        if (!terms.found[i]) continue;
        stage.words[at] = terms.words[i];
        if constexpr (kWeighs<Weight>) stage.weights[at] = terms.weights[i];
      }
      __syncthreads();
    }
  }
};

template <class Fold, class Word, class Weight>
__global__ void __launch_bounds__(kThreads, 2)
    segment_reduce(const __grid_constant__ SegmentReduceArgs args) {
  const Offsets& offsets = args.offsets;
  const u64 first = args.strip_count.quotient(blockIdx.x) * args.block_segments;
  const u64 last = smaller(first + args.block_segments, offsets.segment_count);
  const u32 team = args.strip_words.quotient(threadIdx.x);
  const u64 word = args.strip_count.remainder(blockIdx.x) * args.strip_words.value +
                   args.strip_words.remainder(threadIdx.x);
  const bool loads = team < args.block_segments && word < args.row_words;
  const bool owns = loads && first + team < last;
  const auto [x_offset, weight_offset, out_offset] = args.row.at(word).of;
  const Column<Fold, Word, Weight> column = {args, x_offset, weight_offset};

  const Segment own = owns ? offsets.covered(first + team, first + team + 1) : Segment{0, 0};
  const u64 longest = args.longest_segment + offsets.covered(first, last).length() / 4;
  Chain<Fold, Word> chain;
  if (own.length() <= longest) column.fold_alone(chain, own);
  if (__syncthreads_or(own.length() > longest)) {
#pragma unroll 1
    for (u64 s = first; s < last; ++s) {
      const Segment segment = offsets.covered(s, s + 1);
      if (segment.length() <= longest) continue;
      column.fold_together(chain, segment, team, loads, owns && s == first + team);
    }
  }
  if (owns) {
    store(args.out + i64(first + team) * args.out_step + out_offset,
          chain.count > 0 ? chain.result() : args.fill.read<Word>(out_offset));
  }
}
