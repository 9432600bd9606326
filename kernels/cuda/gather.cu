// out[position] = x[place(position)], or the fill value where the index is ignored.
//
// One thread a word, whatever the operator: the lanes that share a row read the same index, which
// the hardware serves as one load. All of a thread's loads precede its stores.
#include "indices.cuh"
#include "nest.cuh"

struct GatherArgs {
  const char* x;
  char* out;
  Source fill;
  Divisor words_per_item;  // 1 where a word holds whole items
  u64 word_count;
  Indices indices;
  Nest<3> words;  // x, indices, out
};

// Left to itself, the compiler gives wide offsets more registers than four blocks can have.
template <class Word, class Offset, int Loads>
__global__ void __launch_bounds__(kThreads, sizeof(Offset) == 4 ? 0 : 4)
    gather(const __grid_constant__ GatherArgs args) {
  using Count = WordOf<sizeof(Offset)>;
  Count positions[Loads];
  bool live[Loads];
  deal_positions(Count(blockIdx.x) * (kThreads * Loads), Count(args.word_count), positions, live);
  Offset offsets[3][Loads];
  args.words.locate(positions, offsets);
  auto& [places, index_offsets, targets] = offsets;

  bool found[Loads];
#pragma unroll
  for (int i = 0; i < Loads; ++i) found[i] = live[i];
  args.indices.resolve(index_offsets, found, places);

  Word words[Loads];
#pragma unroll
  for (int i = 0; i < Loads; ++i) {
    if (found[i]) words[i] = load<Word>(args.x + places[i]);
  }
#pragma unroll
  for (int i = 0; i < Loads; ++i) {
    if (found[i]) {
      store(args.out + targets[i], words[i]);
    } else if (live[i]) {
      const i64 within_item = args.words_per_item.remainder(positions[i]) * sizeof(Word);
      store(args.out + targets[i], args.fill.read<Word>(within_item));
    }
  }
}
