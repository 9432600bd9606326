// Raises the flag if the offsets decrease, leave the list, or miss an end that they must reach. It
// writes nothing else.
#include "offsets.cuh"

struct CheckOffsetsArgs {
  u32* flag;
  Offsets offsets;
  i64 must_cover;
};

__global__ void __launch_bounds__(kThreads)
    check_offsets(const __grid_constant__ CheckOffsetsArgs args) {
  const Offsets& offsets = args.offsets;
  const u64 entry = u64(blockIdx.x) * kThreads + threadIdx.x;
  if (entry > offsets.segment_count) return;
  // A negative offset reads as a huge one.
  const Range raw = offsets.read(entry, smaller(entry + 1, offsets.segment_count));
  const bool falls_short = (entry == 0 && raw.begin != 0) ||
                           (entry == offsets.segment_count && raw.end != offsets.position_count);
  if (raw.begin > raw.end || raw.end > offsets.position_count || (args.must_cover && falls_short)) {
    raise_flag(args.flag);
  }
}
