// out[position] = the entry that the index there names, or -1 if it is ignored.
//
// It serves where the entries are needed as an array: the order of a Groups, and the coordinates
// of a key that is traced or cannot be packed.
#include "indices.cuh"
#include "nest.cuh"

struct ResolveIndicesArgs {
  char* out;
  i64 item_size;
  u64 count;
  Indices indices;
  Nest<2> positions;  // out, indices
};

template <int Loads>
__global__ void __launch_bounds__(kThreads)
    resolve_indices(const __grid_constant__ ResolveIndicesArgs args) {
  u64 positions[Loads];
  bool live[Loads], found[Loads];
  deal_positions(u64(blockIdx.x) * (kThreads * Loads), args.count, positions, live);
  i64 offsets[2][Loads], entries[Loads] = {};
  args.positions.locate(positions, offsets);
#pragma unroll
  for (int i = 0; i < Loads; ++i) found[i] = live[i];
  args.indices.resolve(offsets[1], found, entries);
#pragma unroll
  for (int i = 0; i < Loads; ++i) {
    if (!live[i]) continue;
    store_integer(args.out + offsets[0][i], args.item_size, found[i] ? entries[i] : -1);
  }
}
