// The loops of the exact sums in exact_sums.h.
#pragma once
#include "fold_table.h"

// Null for a name that is not theirs. The name of a sum, followed by " / count", is its mean.
const FoldLoops* find_exact_fold(std::string_view name);
