#pragma once
#include "segments.h"

// Writes the rows that hold the extremes of a batch of segments, the first of which is `first`.
void find_extremes(const Segments& all, Offsets offsets, i64 first, i64 count, Nest columns,
                   const Tuning& tuning);
