// The offsets that cut a list of positions into segments.
#pragma once
#include "indices.cuh"

struct Segment {
  u64 begin, end;
  DEVICE u64 length() const { return end - begin; }
};

struct Offsets {
  Integers integers;
  i64 stride;
  u64 segment_count;
  u64 position_count;

  // The offsets at `first` and `last`, extended to 64 bits.
  DEVICE Segment read(u64 first, u64 last) const {
    const i64 addresses[2] = {i64(first) * stride, i64(last) * stride};
    u64 values[2];
    integers.read(addresses, {true, true}, 0, values);
    return {values[0], values[1]};
  }

  DEVICE u64 clamp(u64 offset) const {
    return integers.is_negative(offset) ? 0 : smaller(offset, position_count);
  }

  // The positions of the segments from `first` up to `last`, whatever the offsets hold.
  DEVICE Segment covered(u64 first, u64 last) const {
    const Segment raw = read(first, last);
    return {clamp(raw.begin), larger(clamp(raw.begin), clamp(raw.end))};
  }
};
