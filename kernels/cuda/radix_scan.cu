// Replaces each chunk's count of a digit by the count in all earlier chunks, and totals each digit.
//
// A block takes one 32-byte sector of digits. Its threads split the chunks into ranges, sum their
// own, exchange the sums, and walk their range again.
#include "radix.cuh"

struct RadixScanArgs {
  u32* totals;  // [digit]
  RadixPass radix;
};

template <int DigitsPerBlock>
__global__ void __launch_bounds__(kThreads) radix_scan(const __grid_constant__ RadixScanArgs args) {
  constexpr int kRanges = kThreads / DigitsPerBlock;
  __shared__ u32 range_sums[kRanges][DigitsPerBlock];
  const u32 column = threadIdx.x % DigitsPerBlock;
  const u32 range = threadIdx.x / DigitsPerBlock;
  const u32 digit = blockIdx.x * DigitsPerBlock + column;
  const bool live = digit < args.radix.digit.count;
  const u32 chunk_count = u32(args.radix.chunk_count);
  const u32 range_length = (chunk_count + kRanges - 1) / kRanges;
  const u32 begin = range * range_length;
  const u32 end = live ? smaller(begin + range_length, chunk_count) : 0;
  const auto count_in = [&](u32 chunk) -> u32& { return args.radix.count_of(chunk, digit); };

  u32 sum = 0;
#pragma unroll 8
  for (u32 chunk = begin; chunk < end; ++chunk) sum += count_in(chunk);
  range_sums[range][column] = sum;
  __syncthreads();

  u32 before = 0;
  for (u32 r = 0; r < range; ++r) before += range_sums[r][column];
  if (live && range == kRanges - 1) args.totals[digit] = before + sum;

  constexpr int kLoads = 8;
  for (u32 first = begin; first < end; first += kLoads) {
    u32 batch[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) batch[i] = first + i < end ? count_in(first + i) : 0;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (first + i < end) count_in(first + i) = before;
      before += batch[i];
    }
  }
}
