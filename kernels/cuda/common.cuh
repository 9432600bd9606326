// Block geometry, and typed access to byte addresses.
#pragma once

#define DEVICE __device__ __forceinline__
#include "../words.h"

constexpr int kWarpSize = 32;
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr u32 kAllLanes = 0xffffffffu;

struct Range {
  u64 begin, end;
  DEVICE u64 length() const { return end - begin; }
};

DEVICE u32 lane_id() { return threadIdx.x % kWarpSize; }
DEVICE u32 warp_id() { return threadIdx.x / kWarpSize; }
DEVICE u32 lanes_below() { return (1u << lane_id()) - 1; }

// Goes between a batch of loads and their uses. Otherwise ptxas moves the first use up, where it
// waits for its load before the others are issued. The whole warp must call it.
DEVICE void keep_loads_together() { __syncwarp(); }

template <class T> DEVICE T load(const char* address) {
  return *reinterpret_cast<const T*>(address);
}

template <class T> DEVICE void store(char* address, T value) {
  *reinterpret_cast<T*>(address) = value;
}

// A store that other threads may make too, each with the same bits, so that order is moot.
// It is an ordinary store to the hardware; the emulator checks that the bits do agree.
template <class Word> DEVICE void store_agreed(char* address, Word word) {
  if constexpr (sizeof(Word) == 16) {
    __stwb(reinterpret_cast<ulonglong2*>(address), ulonglong2{word.low, word.high});
  } else {
    __stwb(reinterpret_cast<Word*>(address), word);
  }
}

// Arithmetic needs whole items even from a view that starts in the middle of one.
// The host picks 16-byte words only where they are aligned.
template <class Word> DEVICE Word load_anywhere(const char* address) {
  if constexpr (sizeof(Word) > 1 && sizeof(Word) < 16) {
    if (reinterpret_cast<u64>(address) % sizeof(Word) != 0) {
      Word word = 0;
#pragma unroll 1
      for (u32 i = 0; i < sizeof(Word); ++i) word |= Word(load<u8>(address + i)) << 8 * i;
      return word;
    }
  }
  return load<Word>(address);
}

template <class Word> DEVICE void store_anywhere(char* address, Word word) {
  if constexpr (sizeof(Word) > 1 && sizeof(Word) < 16) {
    if (reinterpret_cast<u64>(address) % sizeof(Word) != 0) {
#pragma unroll 1
      for (u32 i = 0; i < sizeof(Word); ++i) store(address + i, u8(word >> 8 * i));
      return;
    }
  }
  store(address, word);
}

// An array in global memory or, where `data` is null, a scalar held in the arguments.
// A scalar therefore needs no upload, which could wait and could not be captured.
struct Source {
  const char* data;
  u64 low, high;  // the scalar, repeated to fill 16 bytes

  template <class Word> DEVICE Word read(i64 offset) const {
    if (data) return load<Word>(data + offset);
    if constexpr (sizeof(Word) == 16) {
      return {low, high};
    } else {
      return Word((offset & 8 ? high : low) >> 8 * (offset & 7));
    }
  }
};
