// Reading indices of any integer dtype, and judging them.
//
// Each index is read once and judged before use, so no access strays even if another thread
// changes the indices during a call.
#pragma once
#include <atomic>

#include "tuning.h"

// Indices are read, and rows listed, this many at a time.
constexpr i64 kBatch = 512;

// Integers of 64 bits.
struct Keys {
  const char* first;
  i64 step;

  DEVICE u64 operator[](i64 i) const { return load<u64>(first + i * step); }
};

struct Integers {
  i64 item_size;
  bool is_signed;

  // Those that are narrower are extended into `room`, which holds a batch.
  Keys read(const char* first, i64 step, i64 count, u64* room) const {
    if (item_size == 8) return {first, step};
    widen(first, step, count, room);
    return {reinterpret_cast<const char*>(room), 8};
  }

 private:
  void widen(const char* first, i64 step, i64 count, u64* room) const;
};

// Set when a call must raise. The loops go on, and ignore the index.
using Fault = std::atomic<bool>;

// The entries of one axis.
struct Bounds {
  u64 size;
  bool counts_from_end;
  Fault* fault;  // null where an index that names no entry is simply ignored

  // Turns an index into an entry, and says whether it names one.
  DEVICE bool admit(u64& index) const {
    if (!RARELY(index >= size)) return true;
    if (counts_from_end && i64(index) < 0 && (index += size) < size) return true;
    if (fault) fault->store(true, std::memory_order_relaxed);
    return false;
  }
};

// Judges every index of a nest, for the fault that it may set.
void check_indices(Nest indices, Integers integers, Bounds bounds, const Tuning& tuning);
