// Kept beside each state of a table: how many values it holds for a mean, or else whether any.
#pragma once
#include "exact_sums.cuh"

template <class Fold> struct Marks {
  char* data;
  bool divides;  // an exact sum by its count

  DEVICE bool are_counts() const { return Fold::kCounts || (kIsExact<Fold> && divides); }
  DEVICE u32 operator[](u32 cell) const {
    return are_counts() ? load<u32>(data + cell * sizeof(u32)) : load<u8>(data + cell);
  }
  DEVICE void set(u32 cell, u32 count) const {
    are_counts() ? store(data + cell * sizeof(u32), count) : store(data + cell, u8(count != 0));
  }
};
