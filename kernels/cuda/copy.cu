// target[position] = source[position], for any strides.
//
// The host picks the widest Word that addresses and strides allow, and orders the axes so that
// neighbouring threads write neighbouring words. All of a thread's loads precede its stores.
#include "nest.cuh"

struct CopyArgs {
  Source source;
  char* target;
  u64 word_count;
  Nest<2> words;  // source, target
};

template <class Word, class Offset, int Loads>
__global__ void __launch_bounds__(kThreads) copy(const __grid_constant__ CopyArgs args) {
  using Count = WordOf<sizeof(Offset)>;
  Count positions[Loads];
  bool live[Loads];
  deal_positions(Count(blockIdx.x) * (kThreads * Loads), Count(args.word_count), positions, live);
  Offset offsets[2][Loads];
  args.words.locate(positions, offsets);
  const auto& [from, to] = offsets;

  Word words[Loads];
#pragma unroll
  for (int i = 0; i < Loads; ++i) {
    if (live[i]) words[i] = args.source.read<Word>(from[i]);
  }
#pragma unroll
  for (int i = 0; i < Loads; ++i) {
    if (live[i]) store(args.target + to[i], words[i]);
  }
}
