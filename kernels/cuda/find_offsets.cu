// Finds where each group starts among sorted keys.
//
// Each offset is a binary search of its own, so a long stretch of empty groups costs no thread
// more than any other.
#include "common.cuh"

struct FindOffsetsArgs {
  const char* keys;
  u64 key_count;
  u64 group_count;
  i64* offsets;
};

template <class Key>
__global__ void __launch_bounds__(kThreads)
    find_offsets(const __grid_constant__ FindOffsetsArgs args) {
  const u64 group = u64(blockIdx.x) * kThreads + threadIdx.x;
  if (group > args.group_count) return;
  u32 low = 0, high = u32(args.key_count);
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (reinterpret_cast<const Key*>(args.keys)[middle] < group) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  args.offsets[group] = low;
}
