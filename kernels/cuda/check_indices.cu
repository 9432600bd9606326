// Raises the flag if any index is out of range, and writes nothing else.
//
// It runs ahead of work that must not start on bad input, or that would not read every index.
#include "indices.cuh"
#include "nest.cuh"

struct CheckIndicesArgs {
  u64 count;
  Indices indices;
  Nest<1> positions;
};

template <int Loads>
__global__ void __launch_bounds__(kThreads)
    check_indices(const __grid_constant__ CheckIndicesArgs args) {
  u64 positions[Loads];
  bool live[Loads];
  deal_positions(u64(blockIdx.x) * (kThreads * Loads), args.count, positions, live);
  i64 offsets[1][Loads];
  args.positions.locate(positions, offsets);
  i64 unused_places[Loads] = {};
  args.indices.resolve(offsets[0], live, unused_places);
}
