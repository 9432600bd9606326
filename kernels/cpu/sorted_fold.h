// Folding a scatter's updates after sorting them by place.
#pragma once
#include "fold_table.h"
#include "places.h"

i64 sorted_fold_scratch(const IndexMap& map, const Tuning& tuning);

// The scratch is enough for this map, or for one that it was cut from.
void sorted_fold(const IndexMap& map, const FoldLoops& fold, bool include_self,
                 const Tuning& tuning, char* scratch);
