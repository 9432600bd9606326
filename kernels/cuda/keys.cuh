// A key numbers the place that a slot's index names, so -1 and size - 1 get the same one.
#pragma once
#include "indices.cuh"
#include "nest.cuh"

struct KeyMaker {
  u64 ignored_key;  // the highest, so that ignored slots sort last
  Indices indices;
  Nest<2> slots;  // keys, indices

  template <class Key, int N>
  DEVICE void make(const u32 (&positions)[N], const bool (&live)[N], Key (&keys)[N]) const {
    i64 offsets[2][N];
    slots.locate(positions, offsets);
    bool found[N];
#pragma unroll
    for (int i = 0; i < N; ++i) found[i] = live[i];
    indices.resolve(offsets[1], found, offsets[0]);
#pragma unroll
    for (int i = 0; i < N; ++i) keys[i] = found[i] ? Key(offsets[0][i]) : Key(ignored_key);
  }
};
