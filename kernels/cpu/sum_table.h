// Exact sums of floats, through a table with a double for every place.
//
// A batch of terms is added as an ordered sum would add it, but the old sums are kept. Vectors then
// work out what each addition lost, which for float32 terms is nearly always nothing. Losses are
// summed in a second plane of the table, and what that loses in a third: together they are the
// LongEstimate of exact_sums.h. A plane is not touched until something goes into it.
#pragma once
#include "fold_table.h"
#include "places.h"

#include "../floats.h"

constexpr i64 kSumBytes = sizeof(double);

// The planes follow it in memory.
struct alignas(kCacheLine) SumTable {
  // A sum starts at -0, and stays so only while all its terms are. Only such terms need counting,
  // unless it is for a mean. That tells which places were reached.
  enum Plane { kSums, kExcesses, kSlacks, kCounts, kPlanes };

  const SumLoops* loops;
  i64 plane_bytes;
  bool is_wide;
  bool is_losing = false;  // whether the last batch did
  bool holds_own = false;  // whether the sums started from what the places hold
  bool has[kPlanes] = {};

  bool needs_only_rounding() const;
  char* sums() { return reinterpret_cast<char*>(this + 1); }
};

// In place of a finished sum. No addition gives a signalling NaN.
constexpr u64 kInDoubt = Float64::kInfinity | 1;

struct Terms {
  const char* first;
  i64 step, count;
  double* doubles;
  bool* has_negative_zero;
};

// A line of places, with their sums in the first table as the values.
struct Finishing {
  Cells cells;
  bool owns_places;
  const SumTable* table;
  std::atomic<bool>* has_doubts;
};

struct Starting {
  Cursor start;
  Axis axis;
  bool* can_hold_own;  // which it clears if not
};

// A place in the second reading.
struct Doubt {
  u32 count;  // of its updates, or 0 if it is not in doubt
  u32 filled;
  char* room;  // for a list of the updates, or for their FullSum if that is smaller
};

// What depends on the dtype. Each pair is without and with wide vectors.
struct SumLoops {
  bool divides;
  bool has_long_terms;
  void (*read[2])(const Terms&);
  void (*start_from_own[2])(const Starting&);
  void (*finish[2])(const Finishing&);
  i64 (*room_for)(i64 places, i64 updates);
  void (*deal_room)(Doubt* doubts, i64 places, char* room, i64 room_bytes);
  void (*collect_doubts)(const Rows&);
  void (*finish_doubts)(const Cells&);
};

// A long term's sum has a slack as soon as it is not finite.
inline bool SumTable::needs_only_rounding() const {
  return holds_own && !loops->divides && !has[loops->has_long_terms ? kSlacks : kExcesses];
}

struct Summing {
  const FoldLoops& fold;
  bool include_self;
  // Otherwise those that no update reaches are not even written their own bits, since another
  // thread may be writing them.
  bool owns_places;
  i64 table_count;  // each is one thread's
  char* tables;     // of sum_table_bytes() each
  char* room;       // for the second reading, of `room_for` bytes
  // From a place to its own value, which is copied only if the sum needs it there.
  uintptr_t to_own = 0;
};

i64 sum_table_bytes(i64 places);

void sum_through_tables(const IndexMap& map, const Summing& summing, const Tuning& tuning);
