// The numbers of _backends/cpu/settings.py, which explains them, and how work is cut by them.
#pragma once
#include "nest.h"

struct Tuning {
  i64 threads;
  bool wide_vectors;
  i64 thread_bytes;
  i64 part_bytes;
  i64 strip_bytes;
  i64 narrow_row_bytes;
  i64 table_places;
  i64 unlocked_bytes;

  i64 threads_for(i64 bytes) const { return std::clamp<i64>(bytes / thread_bytes, 1, threads); }

  // Several parts to a thread, so that one that starts late or runs slowly holds nobody up.
  i64 parts_for(i64 bytes) const {
    const i64 busy = threads_for(bytes);
    return larger(busy == 1 ? 1 : 4 * busy, ceil_div(bytes, part_bytes));
  }

  Tuning on_one_thread() const {
    Tuning alone = *this;
    alone.threads = 1;
    return alone;
  }
};
