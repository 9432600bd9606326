// One thread's running fold over the neighbouring places that share a Word.
#pragma once
#include "exact_sums.cuh"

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
    append(word, [](auto term) { return term; });
  }

  template <class Adjust> DEVICE void append(Word word, Adjust adjust) {
    const Items items = bit_cast<Items>(word);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      states[i] = Fold::step(states[i], adjust(TermsOf<Fold>::lift(items.at[i])));
    }
    ++count;
  }

  // Gives each lane of a team the fold of all their chains.
  DEVICE void join(const Lanes& team) {
#pragma unroll 1
    for (u32 distance = 1; distance < team.count; distance *= 2) {
      const u32 other = lane_id() ^ distance;
#pragma unroll
      for (int i = 0; i < kItems; ++i) states[i] = Fold::step(states[i], shuffle(states[i], other));
      count += shuffle(count, other);
    }
  }

  DEVICE Word result() const {
    Items items;
#pragma unroll
    for (int i = 0; i < kItems; ++i) items.at[i] = Fold::finish(states[i], count);
    return bit_cast<Word>(items);
  }

  // In place of result(), for an exact sum, and it spends the chain. `terms_at(offset)` are the
  // terms of the item so many bytes into the word.
  template <class Team, class TermsAt>
  DEVICE Word exact_result(const Team& team, TermsAt terms_at, Range range, bool divides,
                           Place own = {}) {
    Items items = {};
    if constexpr (kItems > 1) {
      bool doubts = divides;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const auto attempt = states[i].template as_plain_sum<typename Fold::Format>();
        items.at[i] = attempt.item;
        doubts |= attempt.doubt;
      }
      if (!team.any(doubts)) return bit_cast<Word>(items);
    }
    // The states take turns at the front. They stay in registers, and the code is there once.
#pragma unroll 1
    for (u32 offset = 0; offset < sizeof(Word); offset += sizeof(typename Fold::Item)) {
      const Place own_item = {own.address + offset, own.takes_part};
      const auto item = finish_exactly(team, Tally<Fold>{states[0], count}, terms_at(offset), range,
                                       divides, own_item);
#pragma unroll
      for (int i = 1; i < kItems; ++i) {
        states[i - 1] = states[i];
        items.at[i - 1] = items.at[i];
      }
      items.at[kItems - 1] = item;
    }
    return bit_cast<Word>(items);
  }
};
