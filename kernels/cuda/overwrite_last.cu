// An overwrite in one launch, for lists of up to some tens of thousands: a prefill's cache write.
//
// A block owns some slots, and copies the rows of those whose place no later slot names. To find
// them it reads the rest of the list. A filter of its own places turns nearly every later slot away
// with one byte of shared memory; a warp compares the few that pass with all the block's places.
#include "indices.cuh"
#include "nest.cuh"

struct OverwriteLastArgs {
  char* out;
  Source updates;
  u64 slot_count;
  Divisor list_length;
  u64 block_slots;  // at most kMaxOwned
  Divisor row_words;
  Indices indices;
  Nest<3> slots;  // out, indices, updates
  Nest<2> row;    // out, updates
};

constexpr int kBlockThreads = 1024;
constexpr int kMaxOwned = 8 * kWarpSize;
constexpr int kFilterBits = 15;
constexpr int kLoads = 4;
constexpr i64 kNoPlace = i64(1ull << 63);

struct OwnedSlots {
  u32 first, count;
  i64* places;
  i64* rows;  // in the updates
  u8* filter;

  DEVICE static u32 hash(i64 place) {
    return u32(u64(place) * 0x9e3779b97f4a7c15 >> (64 - kFilterBits));
  }
  DEVICE i64 place(u32 slot) const { return slot < count ? places[slot] : kNoPlace; }

  // One warp does it, so that the filter's bytes have one writer at a time.
  DEVICE void fill_filter() const {
#pragma unroll 1
    for (u32 group = 0; group < count; group += kWarpSize) {
      const u32 byte = hash(place(group + lane_id()));
      if (!(__match_any_sync(kAllLanes, byte) & lanes_below())) filter[byte] = 1;
      __syncwarp();
    }
  }

  // Bit g of the result says that one of the warp's slots beats owned slot 32 * g + lane.
  DEVICE u32 beaten_by(u32 slot, i64 own_place, bool live) const {
    u32 beaten = 0;
    u32 suspects = __ballot_sync(kAllLanes, live && filter[hash(own_place)]);
#pragma unroll 1
    while (suspects) {
      // The latest speaks for all that name its place.
      const int lane = kWarpSize - 1 - __clz(suspects);
      const i64 named = __shfl_sync(kAllLanes, own_place, lane);
      const u32 earlier = smaller(count, slot - lane_id() + lane - first);
      suspects &= __ballot_sync(kAllLanes, own_place != named);
#pragma unroll 1
      for (u32 owned = lane_id(); owned < earlier; owned += kWarpSize) {
        beaten |= u32(places[owned] == named) << owned / kWarpSize;
      }
    }
    return beaten;
  }
};

DEVICE void resolve_owned(const OverwriteLastArgs& args, const OwnedSlots& owned) {
  if (threadIdx.x >= owned.count) return;
  const u32 slots[1] = {owned.first + threadIdx.x};
  bool found[1] = {true};
  i64 offsets[3][1];
  args.slots.locate(slots, offsets);
  args.indices.resolve(offsets[1], found, offsets[0]);
  owned.places[threadIdx.x] = found[0] ? offsets[0][0] : kNoPlace;
  owned.rows[threadIdx.x] = offsets[2][0];
}

DEVICE u32 scan_later_slots(const OverwriteLastArgs& args, const OwnedSlots& owned) {
  const u32 last_list = args.list_length.quotient(owned.first + owned.count - 1);
  const u32 end = (last_list + 1) * u32(args.list_length.value);
  u32 beaten = 0;
#pragma unroll 1
  for (u32 first = owned.first; first < end; first += kBlockThreads * kLoads) {
    u32 slots[kLoads];
    bool live[kLoads];
    deal_positions<kBlockThreads>(first, end, slots, live);
    i64 offsets[3][kLoads];
    args.slots.locate(slots, offsets);
    args.indices.resolve(offsets[1], live, offsets[0]);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) beaten |= owned.beaten_by(slots[i], offsets[0][i], live[i]);
  }
  return beaten;
}

template <class Word>
DEVICE void copy_rows(const OverwriteLastArgs& args, const OwnedSlots& owned) {
  const u64 end = owned.count * args.row_words.value;
#pragma unroll 1
  for (u64 first = 0; first < end; first += kBlockThreads * kLoads) {
    u64 positions[kLoads];
    bool live[kLoads];
    deal_positions<kBlockThreads>(first, end, positions, live);
    u32 slots[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      slots[i] = u32(args.row_words.quotient(positions[i]));
      positions[i] -= slots[i] * args.row_words.value;
      live[i] = live[i] && owned.places[slots[i]] != kNoPlace;
    }
    i64 columns[2][kLoads];
    args.row.locate(positions, columns);
    Word words[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (live[i]) words[i] = args.updates.read<Word>(owned.rows[slots[i]] + columns[1][i]);
    }
    keep_loads_together();
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (live[i]) store(args.out + owned.places[slots[i]] + columns[0][i], words[i]);
    }
  }
}

template <class Word>
__global__ void __launch_bounds__(kBlockThreads)
    overwrite_last(const __grid_constant__ OverwriteLastArgs args) {
  constexpr int kFilterWords = (1 << kFilterBits) / sizeof(u128);
  __shared__ u128 filter[kFilterWords];
  __shared__ i64 places[kMaxOwned];
  __shared__ i64 rows[kMaxOwned];
  __shared__ u8 beaten[kBlockThreads];
  const u32 first = blockIdx.x * u32(args.block_slots);
  const OwnedSlots owned = {first, smaller(u32(args.block_slots), u32(args.slot_count) - first),
                            places, rows, reinterpret_cast<u8*>(filter)};
  resolve_owned(args, owned);
  for (u32 i = threadIdx.x; i < kFilterWords; i += kBlockThreads) filter[i] = {};
  __syncthreads();
  if (warp_id() == 0) owned.fill_filter();
  __syncthreads();
  beaten[threadIdx.x] = u8(scan_later_slots(args, owned));
  __syncthreads();
  if (threadIdx.x < owned.count) {
    u32 groups = 0;
#pragma unroll
    for (int w = 0; w < kBlockThreads / kWarpSize; ++w) groups |= beaten[w * kWarpSize + lane_id()];
    if (groups >> warp_id() & 1) places[threadIdx.x] = kNoPlace;
  }
  __syncthreads();
  copy_rows<Word>(args, owned);
}
