// Turning index arrays and masks into coordinates, which a gather or a scatter then follows.
#pragma once
#include "indices.h"

// Writes the entry that each index names to its place, or -1 if it is ignored.
void resolve_indices(Nest nest, Integers integers, Bounds bounds, i64 item_size,
                     const Tuning& tuning);

// Writes the coordinates of a mask's true items in row-major order, and at most `count` of them.
void list_coordinates(Nest mask, char* out, i64 count, i64 item_size);
