// Whatever moves bytes without looking at them: copies, gathers and overwrites.
#pragma once
#include "walk.h"

// From the values to the places.
void copy(Nest nest, i64 item_size, const Tuning& tuning);

Loops gather_loops(i64 word, const Tuning& tuning);
Loops overwrite_loops(i64 word, const Tuning& tuning);
