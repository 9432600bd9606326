// target[position] = source[position], as a dtype that holds every value of the source's.
//
// Nothing is ever rounded, so integer shifts do it all: no subnormal is flushed, and a NaN keeps
// its sign and payload. The formats are arguments, since every thread takes the same branches on
// them, and a kernel for each pair would be over a hundred.
#include "nest.cuh"
#include "ptx.cuh"

struct NumberFormat {
  i64 size, parts;     // a complex item is two parts of this size
  u64 sign_bit;        // 0 if it has none
  u64 is_bool;
  i64 fraction_bits;   // 0 for an integer
  i64 least_exponent;  // of the smallest subnormal
  u64 nan_mask, nan;   // 0, unless it has no infinity, and a NaN where bits & nan_mask == nan

  DEVICE u64 one() const { return 1ull << fraction_bits; }
  DEVICE u64 infinity() const { return sign_bit - one(); }

  DEVICE u64 read(const char* address) const {
    if (size == 1) return load<u8>(address);
    if (size == 2) return load<u16>(address);
    return size == 4 ? load<u32>(address) : load<u64>(address);
  }

  DEVICE void write(char* address, u64 bits) const {
    if (size == 1) return store(address, u8(bits));
    if (size == 2) return store(address, u16(bits));
    size == 4 ? store(address, u32(bits)) : store(address, bits);
  }

  // The float significand * 2^exponent.
  DEVICE u64 encode(u64 significand, i64 exponent) const {
    if (!significand) return 0;
    const i64 first_digit = exponent + 63 - leading_zeros(significand);
    const i64 last_digit = larger(first_digit - fraction_bits, least_exponent);
    // A leading 1 carries into the exponent's field. A subnormal has none.
    const u64 field = u64(last_digit - least_exponent) << fraction_bits;
    return field + (significand << (exponent - last_digit));
  }
};

struct WidenArgs {
  const char* source;
  char* target;
  u64 count;
  NumberFormat narrow, wide;
  Nest<2> items;  // source, target
};

DEVICE u64 float_magnitude(u64 bits, const NumberFormat& narrow, const NumberFormat& wide) {
  const u64 magnitude = bits & (narrow.sign_bit - 1), fraction = bits & (narrow.one() - 1);
  if (narrow.nan_mask) {
    if ((bits & narrow.nan_mask) == narrow.nan) return wide.infinity() | wide.one() / 2;
  } else if (magnitude >= narrow.infinity()) {
    return wide.infinity() | fraction << (wide.fraction_bits - narrow.fraction_bits);
  }
  const i64 biased = magnitude >> narrow.fraction_bits;
  if (!biased) return wide.encode(fraction, narrow.least_exponent);
  return wide.encode(narrow.one() | fraction, narrow.least_exponent + biased - 1);
}

DEVICE u64 widened(u64 bits, const NumberFormat& narrow, const NumberFormat& wide) {
  const u64 sign = bits & narrow.sign_bit ? wide.sign_bit : 0;
  if (narrow.fraction_bits) return sign | float_magnitude(bits, narrow, wide);
  const u64 whole = narrow.is_bool ? bits != 0 : (bits ^ narrow.sign_bit) - narrow.sign_bit;
  return wide.fraction_bits ? sign | wide.encode(sign ? -whole : whole, 0) : whole;
}

template <int Loads>
__global__ void __launch_bounds__(kThreads) widen(const __grid_constant__ WidenArgs args) {
  u64 positions[Loads];
  bool live[Loads];
  deal_positions(u64(blockIdx.x) * (kThreads * Loads), args.count, positions, live);
  i64 offsets[2][Loads];
  args.items.locate(positions, offsets);
  const auto& [from, to] = offsets;

#pragma unroll 1
  for (i64 part = 0; part < args.wide.parts; ++part) {
    u64 bits[Loads] = {};  // which stay a zero for the imaginary part of a real number
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      if (!live[i] || part >= args.narrow.parts) continue;
      bits[i] = args.narrow.read(args.source + from[i] + part * args.narrow.size);
    }
#pragma unroll
    for (int i = 0; i < Loads; ++i) {
      if (!live[i]) continue;
      char* const address = args.target + to[i] + part * args.wide.size;
      args.wide.write(address, widened(bits[i], args.narrow, args.wide));
    }
  }
}
