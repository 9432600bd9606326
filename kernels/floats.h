// The floating-point formats: how each is stored (Bits) and what it is folded in (Wide).
//
// A device supplies the float operations, in cuda/ptx.cuh and cpu/arithmetic.h.
#pragma once
#include "words.h"

template <class BitsType, int FractionBits, BitsType Infinity, BitsType QuietNan>
struct FloatFormat {
  using Bits = BitsType;
  static constexpr Bits kSign = Bits(Bits(1) << (8 * sizeof(Bits) - 1));
  static constexpr Bits kInfinity = Infinity, kQuietNan = QuietNan;
  static constexpr int kFractionBits = FractionBits, kBias = int(Infinity >> FractionBits) / 2;

  DEVICE static bool is_nan(Bits bits) { return Bits(bits & ~kSign) > Infinity; }
  // Devices disagree on the sign and payload of the NaN that an operation gives.
  DEVICE static Bits canonical(Bits bits) { return is_nan(bits) ? QuietNan : bits; }
};

struct Float64 : FloatFormat<u64, 52, 0x7ff0000000000000, 0x7ff8000000000000> {
  using Wide = Float64;
  static constexpr u64 kOne = 0x3ff0000000000000;
  DEVICE static u64 widen(u64 bits) { return bits; }
  DEVICE static u64 narrow(u64 wide) { return canonical(wide); }
};

struct Float32 : FloatFormat<u32, 23, 0x7f800000, 0x7fc00000> {
  using Wide = Float32;
  static constexpr u32 kOne = 0x3f800000;
  DEVICE static u32 widen(u32 bits) { return bits; }
  DEVICE static u32 narrow(u32 wide) { return canonical(wide); }
};

struct Float16 : FloatFormat<u16, 10, 0x7c00, 0x7e00> {
  using Wide = Float32;
  DEVICE static u32 widen(u16 bits) { return half_to_single(bits); }
  DEVICE static u16 narrow(u32 wide) { return canonical(single_to_half(wide)); }
};

struct BFloat16 : FloatFormat<u16, 7, 0x7f80, 0x7fc0> {
  using Wide = Float32;
  DEVICE static u32 widen(u16 bits) { return u32(bits) << 16; }
  // Rounds to nearest even by hand, since sm_75 has no instruction for it.
  DEVICE static u16 narrow(u32 wide) {
    const u32 bits = Float32::canonical(wide);
    return u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
};
