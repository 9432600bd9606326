// Integer types for both devices. Each defines DEVICE, its way to say "always inline", first.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
struct alignas(16) u128 {
  u64 low, high;
};

template <int Bytes> struct WordOfSize;
template <> struct WordOfSize<1> { using Type = u8; };
template <> struct WordOfSize<2> { using Type = u16; };
template <> struct WordOfSize<4> { using Type = u32; };
template <> struct WordOfSize<8> { using Type = u64; };
template <> struct WordOfSize<16> { using Type = u128; };
template <int Bytes> using WordOf = typename WordOfSize<Bytes>::Type;

template <class T> DEVICE T smaller(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE T larger(T a, T b) { return a < b ? b : a; }

template <class To, class From> DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast keeps the size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}
