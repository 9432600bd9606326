// A scatter in one launch, for short lists of indices.
//
// A slot is one index with its row of updates; slots are numbered batch by batch. A block resolves
// the places of the batches that its slots are in, into shared memory. A team of lanes then takes
// a slot and compares its place with the rest of the list, one ballot per team's width. The first
// slot to name a place folds all that do, in order; for an overwrite the last one writes.
// The work is quadratic in the length of a list, which the host bounds.
#include "chain.cuh"
#include "indices.cuh"
#include "nest.cuh"

struct ScatterFewArgs {
  char* out;
  Source updates;
  i64 include_self;
  u64 slot_count;
  Divisor list_length;
  u64 row_words;
  u64 slots_per_block;
  Divisor blocks_per_row;
  Divisor teams_per_slot;  // within one block
  u64 team_shift;          // log2 of the lanes in a team
  Indices indices;
  Nest<3> slots;  // out, indices, updates
  Nest<2> row;    // out, updates
};

struct Slot {
  i64 place;
  i64 update;
};

constexpr i64 kNoPlace = kLowest<i64>;

// The lanes of a team share a slot and hold one word of its row each.
struct Team {
  u32 size, lane;
  const Slot* list;
  u32 list_length;

  // Bit i says whether slot `first + i` of the list names `place`. The whole warp must call it.
  DEVICE u32 matches(u32 first, i64 place) const {
    const u32 other = first + lane;
    const bool same = place != kNoPlace && other < list_length && list[other].place == place;
    return __ballot_sync(kAllLanes, same) >> (lane_id() - lane) & kAllLanes >> (kWarpSize - size);
  }
};

DEVICE void resolve_slots(const ScatterFewArgs& args, u32 begin, u32 end, Slot* resolved) {
  constexpr int kLoads = 2;
#pragma unroll 1
  for (u32 first = begin; first < end; first += kThreads * kLoads) {
    u32 slots[kLoads];
    bool live[kLoads];
    deal_positions(first, end, slots, live);
    i64 offsets[3][kLoads];
    args.slots.locate(slots, offsets);
    auto& [places, index_offsets, updates] = offsets;
    args.indices.resolve(index_offsets, live, places);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (slots[i] < end) resolved[slots[i] - begin] = {live[i] ? places[i] : kNoPlace, updates[i]};
    }
  }
}

// Appends the updates of the slots whose bits are set, lowest first.
template <class Fold, class Word>
DEVICE void append_matches(Chain<Fold, Word>& chain, const Source& updates, i64 column,
                           const Slot* slots, u32 matches) {
#pragma unroll 1
  while (matches) {
    const int count = __popc(matches);
    Word words[kChainLoads];
#pragma unroll
    for (int i = 0; i < kChainLoads; ++i) {
      if (i < count) words[i] = updates.read<Word>(slots[__ffs(matches) - 1].update + column);
      matches &= matches - 1;
    }
#pragma unroll
    for (int i = 0; i < kChainLoads; ++i) {
      if (i < count) chain.append(words[i]);
    }
  }
}

// Applies the slot at `position` of the team's list to one word of its place, if it owns the place.
template <class Fold, class Word>
DEVICE void apply_slot(const ScatterFewArgs& args, const Team& team, u32 position, i64 place,
                       u64 word) {
  u32 first_match = team.list_length, last_match = 0;
#pragma unroll 1
  for (u32 first = 0; first < team.list_length; first += team.size) {
    if (const u32 matches = team.matches(first, place)) {
      first_match = smaller(first_match, first + __ffs(matches) - 1);
      last_match = first + kWarpSize - 1 - __clz(matches);
    }
  }
  const bool owns = place != kNoPlace && position == (Fold::kOverwrites ? last_match : first_match);
  const bool writes = owns && word < args.row_words;
  const auto [out_column, update_column] = args.row.at(word).of;

  Chain<Fold, Word> chain;
  if (writes) {
    const Word update = args.updates.read<Word>(team.list[position].update + update_column);
    chain = Chain<Fold, Word>(args.out + place + out_column, args.include_self);
    chain.append(update);
  }
  if constexpr (!Fold::kOverwrites) {
    if (__any_sync(kAllLanes, writes && last_match > position)) {
#pragma unroll 1
      for (u32 first = 0; first < team.list_length; first += team.size) {
        u32 matches = team.matches(first, place);
        if (first <= position) matches &= matches - 1;  // the owner's own update is in already
        if (writes) append_matches(chain, args.updates, update_column, team.list + first, matches);
      }
    }
  }
  if (writes) store_anywhere(args.out + place + out_column, chain.result());
}

template <class Fold, class Word>
__global__ void __launch_bounds__(kThreads, 3)
    scatter_few(const __grid_constant__ ScatterFewArgs args) {
  extern __shared__ u128 shared[];
  Slot* const resolved = reinterpret_cast<Slot*>(shared);

  const u32 list_length = u32(args.list_length.value);
  const u32 first_slot = args.blocks_per_row.quotient(blockIdx.x) * u32(args.slots_per_block);
  const u32 end_slot = smaller(first_slot + u32(args.slots_per_block), u32(args.slot_count));
  const u32 begin = args.list_length.quotient(first_slot) * list_length;
  const u32 end = (args.list_length.quotient(end_slot - 1) + 1) * list_length;
  resolve_slots(args, begin, end, resolved);
  __syncthreads();

  const u32 team_size = 1u << args.team_shift;
  const u32 team_lane = threadIdx.x & (team_size - 1);
  const u64 first_team = args.blocks_per_row.remainder(blockIdx.x) * args.teams_per_slot.value;
  const u32 task_count = (end_slot - first_slot) * u32(args.teams_per_slot.value);
  // Whole warps leave the loop together, because ballots need every lane.
#pragma unroll 1
  for (u32 thread = threadIdx.x; (thread - lane_id()) >> args.team_shift < task_count;
       thread += kThreads) {
    const u32 task = thread >> args.team_shift;
    const u32 slot = smaller(first_slot + args.teams_per_slot.quotient(task), end_slot - 1);
    const u32 position = args.list_length.remainder(slot);
    const Team team = {team_size, team_lane, resolved + (slot - position - begin), list_length};
    const i64 place = task < task_count ? team.list[position].place : kNoPlace;
    const u64 word = (first_team + args.teams_per_slot.remainder(task)) * team_size + team_lane;
    apply_slot<Fold, Word>(args, team, position, place, word);
  }
}
