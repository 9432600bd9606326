// The reductions that both devices share, on the GPU's arithmetic.
#pragma once
#include "ptx.cuh"

#include "../folds.h"
