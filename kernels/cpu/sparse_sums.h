// Exact sums of single floats into an x that has many places for each update.
#pragma once
#include "fold_table.h"
#include "places.h"

// Where updates are very few or very far apart, a sort is better.
bool suits_sparse_sums(const IndexMap& map);

i64 sparse_sums_scratch(const IndexMap& map, const FoldLoops& fold, const Tuning& tuning);

// The scratch is enough for this map, or for one that it was cut from.
void sparse_sums(const IndexMap& map, const FoldLoops& fold, bool include_self,
                 const Tuning& tuning, char* scratch);
