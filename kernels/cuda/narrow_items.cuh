// Reading an x whose items are narrower than the fold's. Their dtype is an argument, on which all
// threads branch alike, so one kernel serves every dtype that its fold can hold.
#pragma once
#include "folds.cuh"

struct NarrowItems {
  i64 size;
  u64 sign_bit;  // of a signed integer; otherwise 0
  i64 is_bool, is_bfloat;

  // The item's own bits. Converting waits for the load, so it is left until they are folded.
  template <class Word> DEVICE Word read(const char* address) const {
    if (size == 1) return load<u8>(address);
    if (size == 2) return load<u16>(address);
    return size == 4 ? load<u32>(address) : load<Word>(address);
  }

  template <class Word> DEVICE Word as_integer(Word bits) const {
    return is_bool ? bits != 0 : Word((bits ^ sign_bit) - sign_bit);
  }

  template <class Word> DEVICE Word as_float(Word bits) const {
    const u32 of_16_bits = is_bfloat ? BFloat16::widen(u16(bits)) : Float16::widen(u16(bits));
    const u32 single = size == 4 ? u32(bits) : of_16_bits;
    if constexpr (sizeof(Word) == 8) {
      return bit_cast<u64>(single_to_double(single));
    } else {
      return single;
    }
  }
};

// In place of a weight format, these also say that x is narrower.
template <class Weight> struct FromIntegers : Weight {};
template <class Weight> struct FromFloats : Weight {};

template <class Weight> constexpr bool kWidensIntegers = false;
template <class Weight> constexpr bool kWidensIntegers<FromIntegers<Weight>> = true;
template <class Weight> constexpr bool kWidensFloats = false;
template <class Weight> constexpr bool kWidensFloats<FromFloats<Weight>> = true;
