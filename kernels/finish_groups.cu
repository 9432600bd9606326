// Turns sorted keys and positions into what `group` returns.
//
// Each offset is a binary search of its own, so a long stretch of empty groups costs no thread
// more than any other.
#include "common.cuh"

struct FinishGroupsArgs {
  const char* keys;
  const u32* positions;
  u64 key_count;
  u64 group_count;
  i64* order;
  i64* offsets;
};

template <class Key>
__global__ void __launch_bounds__(kThreads)
    finish_groups(const __grid_constant__ FinishGroupsArgs args) {
  const u64 thread = u64(blockIdx.x) * kThreads + threadIdx.x;
  if (thread < args.key_count) args.order[thread] = args.positions[thread];
  if (thread > args.group_count) return;
  u32 low = 0, high = u32(args.key_count);
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (reinterpret_cast<const Key*>(args.keys)[middle] < thread) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  args.offsets[thread] = low;
}
