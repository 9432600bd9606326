// Finding where an extreme lies, for both devices.
#pragma once
#include "folds.h"

// Ranks the bits of numbers as unsigned integers, the winner highest, as `min` and `max` do.
// It is data and not code, so that one loop for each width serves every dtype and both directions.
struct Ranking {
  u64 most;      // 1 for bools, whose other bytes are true too
  u64 sign;      // 0 where there is none
  u64 infinity;  // a larger magnitude is NaN; integers have none
  u64 flip_positive, flip_negative;

  template <class Word> DEVICE Word of(Word item) const {
    const Word bits = smaller(item, Word(most));
    const Word rank = bits ^ (bits & Word(sign) ? Word(flip_negative) : Word(flip_positive));
    return Word(bits & ~Word(sign)) > Word(infinity) ? Word(~0ull) : rank;
  }
};

struct Candidate {
  u64 rank;
  u64 earliness;  // the position's complement, so that any value beats the identity
};

// The highest rank, and the earliest position that holds it.
template <class Word> struct FirstExtreme : FoldBase<Word, Candidate> {
  DEVICE static Candidate step(Candidate a, Candidate b) {
    return a.rank > b.rank || (a.rank == b.rank && a.earliness > b.earliness) ? a : b;
  }
};

template <class Fold> constexpr bool kFindsRow = false;
template <class Word> constexpr bool kFindsRow<FirstExtreme<Word>> = true;
