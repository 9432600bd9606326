// Inline PTX, mostly floating-point arithmetic on bit patterns. No other file has any, or a float.
//
// CuPy compiles with -ftz=true and cannot be told otherwise, so a C++ `+`, comparison or cast
// would flush subnormals. Spelled out, each operation is one IEEE step and is never fused.
#pragma once
#include "common.cuh"

// In this form ptxas tests all the bits of a byte in one instruction; in C++ each takes three.
DEVICE bool has_bit(u32 bits, u32 mask) {
  u32 kept;
  asm("and.b32 %0, %1, %2;" : "=r"(kept) : "r"(bits), "r"(mask));
  return kept != 0;
}

// Gives a value that the compiler takes to be new each time. Otherwise it works out all that
// follows from it ahead of a loop, and spills the results.
DEVICE u32 afresh(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

DEVICE u32 float_add(u32 a, u32 b) {
  u32 sum;
  asm("add.rn.f32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
  return sum;
}

DEVICE u64 float_add(u64 a, u64 b) {
  u64 sum;
  asm("add.rn.f64 %0, %1, %2;" : "=l"(sum) : "l"(a), "l"(b));
  return sum;
}

DEVICE u32 float_multiply(u32 a, u32 b) {
  u32 product;
  asm("mul.rn.f32 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

DEVICE u64 float_multiply(u64 a, u64 b) {
  u64 product;
  asm("mul.rn.f64 %0, %1, %2;" : "=l"(product) : "l"(a), "l"(b));
  return product;
}

DEVICE u32 float_divide_by_count(u32 sum, u64 count) {
  u32 divisor, mean;
  asm("cvt.rn.f32.u64 %0, %1;" : "=r"(divisor) : "l"(count));
  asm("div.rn.f32 %0, %1, %2;" : "=r"(mean) : "r"(sum), "r"(divisor));
  return mean;
}

DEVICE u64 float_divide_by_count(u64 sum, u64 count) {
  u64 divisor, mean;
  asm("cvt.rn.f64.u64 %0, %1;" : "=l"(divisor) : "l"(count));
  asm("div.rn.f64 %0, %1, %2;" : "=l"(mean) : "l"(sum), "l"(divisor));
  return mean;
}

DEVICE u32 half_to_single(u16 half) {
  u32 single;
  asm("cvt.f32.f16 %0, %1;" : "=r"(single) : "h"(half));
  return single;
}

DEVICE u16 single_to_half(u32 single) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "r"(single));
  return half;
}
