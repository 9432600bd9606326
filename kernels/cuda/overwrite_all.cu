// An overwrite that needs no winner: all the slots that can name a place bring the same bits.
//
// So it is with a scalar, with one row for all slots, and with one slot a list. It is gather in
// reverse: one thread a word, and all of a thread's loads precede its stores.
#include "indices.cuh"
#include "nest.cuh"

struct OverwriteAllArgs {
  char* out;
  Source updates;
  u64 word_count;
  Indices indices;
  Nest<3> words;  // out, indices, updates
};

template <class Word, int Loads>
__global__ void __launch_bounds__(kThreads)
    overwrite_all(const __grid_constant__ OverwriteAllArgs args) {
  u64 positions[Loads];
  bool live[Loads];
  deal_positions(u64(blockIdx.x) * (kThreads * Loads), args.word_count, positions, live);
  i64 offsets[3][Loads];
  args.words.locate(positions, offsets);
  auto& [places, index_offsets, update_offsets] = offsets;

  Word words[Loads];
#pragma unroll
  for (int i = 0; i < Loads; ++i) {
    if (live[i]) words[i] = args.updates.read<Word>(update_offsets[i]);
  }
  args.indices.resolve(index_offsets, live, places);
#pragma unroll
  for (int i = 0; i < Loads; ++i) {
    if (live[i]) store_agreed(args.out + places[i], words[i]);
  }
}
