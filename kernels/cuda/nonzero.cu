// The coordinates of a mask's true items, in row-major order.
//
// Each block takes a chunk of the mask, and `count_true` counts it. The host waits for the total,
// which sets the result's shape. In `list_true`, a block starts after the earlier chunks' counts.
#include "block_scan.cuh"
#include "indices.cuh"
#include "nest.cuh"
#include "peers.cuh"

struct NonzeroArgs {
  const char* mask;
  u64* counts;
  char* out;
  i64 item_size;
  u64 true_count;
  u64 size, chunk_size;
  Nest<1> bytes;
  Nest<1> shape;  // the mask's own axes, each with the offset of its coordinate in a row of `out`
};

constexpr int kMaskLoads = 8;

// A bit for each of the items from `first` on, `step` apart, that is true.
DEVICE u32 true_bits(const NonzeroArgs& args, u64 first, u32 step, u64 end) {
  u64 positions[kMaskLoads];
#pragma unroll
  for (int i = 0; i < kMaskLoads; ++i) positions[i] = first + i * step;
  i64 offsets[1][kMaskLoads];
  args.bytes.locate(positions, offsets);
  u8 items[kMaskLoads];
#pragma unroll
  for (int i = 0; i < kMaskLoads; ++i) {
    items[i] = positions[i] < end ? load<u8>(args.mask + offsets[0][i]) : 0;
  }
  u32 bits = 0;
#pragma unroll
  for (int i = 0; i < kMaskLoads; ++i) bits |= u32(items[i] != 0) << i;
  return bits;
}

DEVICE Range own_chunk(const NonzeroArgs& args) {
  const u64 begin = blockIdx.x * args.chunk_size;
  return {begin, smaller(begin + args.chunk_size, args.size)};
}

__global__ void __launch_bounds__(kThreads) count_true(const __grid_constant__ NonzeroArgs args) {
  const Range chunk = own_chunk(args);
  u32 count = 0;
#pragma unroll 1
  for (u64 tile = chunk.begin; tile < chunk.end; tile += kThreads * kMaskLoads) {
    count += __popc(true_bits(args, tile + threadIdx.x, kThreads, chunk.end));
  }
  const u32 total = block_prefix_sum(count).total;
  if (threadIdx.x == 0) args.counts[blockIdx.x] = total;
}

// Each warp works it out for itself.
DEVICE u64 count_of_earlier_chunks(const NonzeroArgs& args) {
  u64 sum = 0;
  for (u32 chunk = lane_id(); chunk < blockIdx.x; chunk += kWarpSize) sum += args.counts[chunk];
#pragma unroll
  for (u32 distance = 1; distance < kWarpSize; distance *= 2) {
    sum += shuffle(sum, lane_id() ^ distance);
  }
  return sum;
}

DEVICE void write_coordinates(const NonzeroArgs& args, u64 number, u64 position) {
  char* const row = args.out + number * args.shape.rank * args.item_size;
#pragma unroll 1
  for (int a = 0; a < int(args.shape.rank); ++a) {
    const auto& axis = args.shape.axes[a];
    store_integer(row + axis.strides[0], args.item_size, axis.extent.remainder(position));
    position = axis.extent.quotient(position);
  }
}

__global__ void __launch_bounds__(kThreads) list_true(const __grid_constant__ NonzeroArgs args) {
  const Range chunk = own_chunk(args);
  u64 listed = count_of_earlier_chunks(args);
#pragma unroll 1
  for (u64 tile = chunk.begin; tile < chunk.end; tile += kThreads * kMaskLoads) {
    const u64 first = tile + threadIdx.x * kMaskLoads;
    u32 bits = true_bits(args, first, 1, chunk.end);
    const Prefix prefix = block_prefix_sum(__popc(bits));
    // There is room for all, unless the mask has changed since it was counted.
    for (u64 number = listed + prefix.before; bits && number < args.true_count; bits &= bits - 1) {
      write_coordinates(args, number++, first + __ffs(bits) - 1);
    }
    listed += prefix.total;
  }
}
