// Peers are the lanes of a warp that hold the same key. The whole warp must call these.
#pragma once
#include "ptx.cuh"

// Gives this lane's peers, itself included, or none if it is not live. Keys differ only in their
// lowest `bits`. A ballot a bit costs the same for any keys; match.any slows as more differ.
template <int MostBits> DEVICE u32 peers_of(u32 key, u32 bits, bool live) {
  u32 others = __ballot_sync(kAllLanes, !live);
#pragma unroll
  for (int bit = 0; bit < MostBits; ++bit) {
    if (bit >= 6 && bit % 3 == 0 && bit >= bits) break;  // a test costs as much as a bit
    const bool set = has_bit(key, 1 << bit);
    others |= __ballot_sync(kAllLanes, set) ^ (set ? kAllLanes : 0);
  }
  return live ? ~others : 0;
}

DEVICE bool is_first_of(u32 peers) { return peers && !(peers & lanes_below()); }

// Adds the peers to their key's counter, and gives how many with that key came before this lane.
template <class Counter> DEVICE u32 count_peers(Counter* counters, u32 key, u32 peers) {
  const u32 before = peers ? counters[key] + __popc(peers & lanes_below()) : 0;
  __syncwarp();
  if (peers >> lane_id() == 1) counters[key] = Counter(before + 1);
  __syncwarp();
  return before;
}

template <class T> DEVICE T shuffle(T value, u32 lane) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_sync(kAllLanes, word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Gives the first of the peers the fold of all their states, as a tree. In each round a lane takes
// in what its next peer has gathered, and that peer's next becomes its own.
template <class Fold>
DEVICE typename Fold::State fold_peers(typename Fold::State state, u32 peers) {
  static_assert(Fold::kOrderFree, "a tree would change the bits");
  int next = __ffs(peers & (~lanes_below() << 1)) - 1;
#pragma unroll 1
  while (__any_sync(kAllLanes, next >= 0)) {
    const auto gathered = shuffle(state, next);
    const int after = shuffle(next, next);
    if (next >= 0) {
      state = Fold::step(state, gathered);
      next = after;
    }
  }
  return state;
}
