// Loop nests: from a position in a flattened loop to a byte offset in each operand.
#pragma once
#include "common.cuh"

// The rank limit, and one more axis for the words within an item.
constexpr int kMaxAxes = 17;

// Division as a multiply and a shift. Exact where the numerator's top bit is clear.
struct Divisor {
  u64 value;
  u64 fraction;  // floor(2^64 * (2^shift - value) / value)
  u64 shift;     // ceil(log2(value))

  DEVICE u32 quotient(u32 n) const { return (__umulhi(n, u32(fraction >> 32) + 1) + n) >> shift; }
  DEVICE u64 quotient(u64 n) const { return (__umul64hi(n, fraction + 1) + n) >> shift; }
  template <class Count> DEVICE Count remainder(Count n) const {
    return n - quotient(n) * Count(value);
  }
};

template <int Operands> struct Nest {
  struct Axis {
    Divisor extent;
    i64 strides[Operands];
  };
  i64 rank;             // at least 1
  Axis axes[kMaxAxes];  // innermost first

  // Locates N positions together, so that each axis is read from the arguments once.
  // Sums are unsigned: a position past the end may wrap, and its offsets go unused.
  template <class Count, class Offset, int N>
  DEVICE void locate(const Count (&positions)[N], Offset (&offsets)[Operands][N]) const {
    using Sum = WordOf<sizeof(Offset)>;
    Count rest[N];
    Sum sums[Operands][N] = {};
#pragma unroll
    for (int i = 0; i < N; ++i) rest[i] = positions[i];

    const int outermost = int(rank) - 1;
#pragma unroll 1
    for (int a = 0; a < outermost; ++a) {
      const Axis& axis = axes[a];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const Count outer = axis.extent.quotient(rest[i]);
        const Count coordinate = rest[i] - outer * Count(axis.extent.value);
        rest[i] = outer;
#pragma unroll
        for (int o = 0; o < Operands; ++o) sums[o][i] += Sum(coordinate) * Sum(axis.strides[o]);
      }
    }
#pragma unroll
    for (int o = 0; o < Operands; ++o) {
      const Sum stride = Sum(axes[outermost].strides[o]);
#pragma unroll
      for (int i = 0; i < N; ++i) offsets[o][i] = Offset(sums[o][i] + Sum(rest[i]) * stride);
    }
  }

  struct Offsets {
    i64 of[Operands];
  };

  template <class Count> DEVICE Offsets at(Count position) const {
    const Count positions[1] = {position};
    i64 offsets[Operands][1];
    locate(positions, offsets);
    Offsets result;
#pragma unroll
    for (int o = 0; o < Operands; ++o) result.of[o] = offsets[o][0];
    return result;
  }
};

// Gives each thread N positions a block apart, so that a warp's accesses are neighbours.
template <int Threads = kThreads, class Count, int N>
DEVICE void deal_positions(Count first, Count end, Count (&positions)[N], bool (&live)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    positions[i] = first + i * Threads + threadIdx.x;
    live[i] = positions[i] < end;
  }
}
