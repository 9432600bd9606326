// x[mask] for contiguous arrays, without coordinates in between. Threads first count their parts
// of the mask, so that each knows where its rows go.
#pragma once
#include <vector>

#include "tuning.h"

struct Compress {
  const char *x, *mask;
  char* out;
  i64 size, row_bytes;
};

// Room for how many items are true before each part, and then in all.
inline std::vector<i64> starts_of_parts(const Compress& job, const Tuning& tuning) {
  return std::vector<i64>(1 + smaller(job.size, tuning.parts_for(job.size * job.row_bytes)));
}

void count_parts(const Compress& job, std::vector<i64>& starts, const Tuning& tuning);
void compress(const Compress& job, const std::vector<i64>& starts, const Tuning& tuning);
