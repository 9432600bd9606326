// A copy whose source is dense along one axis and whose target is dense along another.
//
// A block reads a tile along the first axis and writes it along the second, so both are coalesced.
#include "nest.cuh"

struct TransposeArgs {
  struct Side {
    u64 extent;
    i64 source_stride, target_stride;
  };
  const char* source;
  char* target;
  Side read_side, write_side;
  Nest<4> tiles;  // source, target, start along the read side, start along the write side
};

template <class Word>
__global__ void __launch_bounds__(kThreads) transpose(const __grid_constant__ TransposeArgs args) {
  constexpr int kSteps = kWarpSize / kWarps;
  // The spare column keeps the words of a column in different banks.
  __shared__ Word tile[kWarpSize][kWarpSize + 1];
  const auto [from, to, read_start, write_start] = args.tiles.at(blockIdx.x).of;
  const TransposeArgs::Side &reads = args.read_side, &writes = args.write_side;
  const u32 read_count = u32(smaller<u64>(reads.extent - read_start, kWarpSize));
  const u32 write_count = u32(smaller<u64>(writes.extent - write_start, kWarpSize));
  const auto line = [](int i) { return i * kWarps + warp_id(); };

  const char* const source = args.source + from + lane_id() * reads.source_stride;
  Word words[kSteps] = {};
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    if (lane_id() < read_count && line(i) < write_count) {
      words[i] = load<Word>(source + line(i) * writes.source_stride);
    }
  }
#pragma unroll
  for (int i = 0; i < kSteps; ++i) tile[line(i)][lane_id()] = words[i];
  __syncthreads();

  char* const target = args.target + to + lane_id() * writes.target_stride;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    if (lane_id() < write_count && line(i) < read_count) {
      store(target + line(i) * reads.target_stride, tile[lane_id()][line(i)]);
    }
  }
}
