// One thread's running fold over the neighbouring places that share a Word.
#pragma once
#include "folds.cuh"

// How many loads a thread issues before it waits for the first.
constexpr int kChainLoads = 8;

template <class Fold, class Word> struct Chain {
  static constexpr int kItems = sizeof(Word) / sizeof(typename Fold::Item);
  struct Items {
    typename Fold::Item at[kItems];
  };

  typename Fold::State states[kItems];
  u64 count = 0;

  DEVICE Chain() {
#pragma unroll
    for (int i = 0; i < kItems; ++i) states[i] = Fold::identity();
  }

  // Starts from the value at `place` if that takes part.
  DEVICE Chain(const char* place, bool include_self) : Chain() {
    if (!Fold::kOverwrites && include_self) append(load_anywhere<Word>(place));
  }

  DEVICE void append(Word word) {
    append(word, [](typename Fold::State state) { return state; });
  }

  template <class Adjust> DEVICE void append(Word word, Adjust adjust) {
    const Items items = bit_cast<Items>(word);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      states[i] = Fold::step(states[i], adjust(Fold::lift(items.at[i])));
    }
    ++count;
  }

  DEVICE Word result() const {
    Items items;
#pragma unroll
    for (int i = 0; i < kItems; ++i) items.at[i] = Fold::finish(states[i], count);
    return bit_cast<Word>(items);
  }
};
