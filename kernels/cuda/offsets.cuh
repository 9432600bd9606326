// The offsets that cut a list of positions into segments.
#pragma once
#include "indices.cuh"

struct Offsets {
  Integers integers;  // without data, the offsets are the multiples of `stride`
  i64 stride;
  u64 segment_count;
  u64 position_count;

  // The offsets at `first` and `last`, extended to 64 bits.
  DEVICE Range read(u64 first, u64 last) const {
    const i64 addresses[2] = {i64(first) * stride, i64(last) * stride};
    if (!integers.data) return {u64(addresses[0]), u64(addresses[1])};
    u64 values[2];
    integers.read(addresses, {true, true}, 0, values);
    return {values[0], values[1]};
  }

  DEVICE u64 clamp(u64 offset) const {
    return integers.is_negative(offset) ? 0 : smaller(offset, position_count);
  }

  // The positions of the segments from `first` up to `last`, whatever the offsets hold.
  DEVICE Range covered(u64 first, u64 last) const {
    const Range raw = read(first, last);
    return {clamp(raw.begin), larger(clamp(raw.begin), clamp(raw.end))};
  }
  DEVICE Range segment(u64 number) const { return covered(number, number + 1); }

  // The segment that holds a position, if the offsets never decrease. Otherwise some segment.
  DEVICE u64 search(u64 position) const {
    u64 low = 0, high = segment_count;
    while (high - low > 1) {
      const u64 middle = (low + high) / 2;
      const bool is_before = clamp(read(middle, middle).begin) <= position;
      low = is_before ? middle : low;
      high = is_before ? high : middle;
    }
    return low;
  }
};
