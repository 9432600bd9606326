// Compiles a loop twice on x86-64, for any processor and for AVX2, and chooses at run time.
//
// A loop is a struct with an always-inlined `run`, so that each copy gets its own instructions.
#pragma once
#include "arithmetic.h"

template <class Loop, class Args> void run_plain(const Args& args) { Loop::run(args); }

#ifdef __x86_64__
#include <immintrin.h>

// GCC would copy a few vectors by halves, and a load of a whole one would then wait for both.
// Before GCC 12, that attribute would undo the command line's options.
#if defined(__clang__) || __GNUC__ < 12
#define WITH_AVX2 __attribute__((target("avx2,f16c")))
#else
#define WITH_AVX2 __attribute__((target("avx2,f16c"), optimize("no-tree-loop-distribute-patterns")))
#endif

template <class Loop, class Args> WITH_AVX2 void run_avx2(const Args& args) {
  Loop::run(args);
}

// For loops that are only run widest. Every processor with AVX2 has F16C too.
WITH_AVX2 inline void widen_eight_halves(const char* halves, u32* singles) {
  const __m128i eight = _mm_loadu_si128(reinterpret_cast<const __m128i*>(halves));
  _mm256_storeu_ps(reinterpret_cast<float*>(singles), _mm256_cvtph_ps(eight));
}

constexpr bool kMayHaveWideVectors = true;
inline bool has_wide_vectors() { return __builtin_cpu_supports("avx2"); }
template <class Loop, class Args> void run_widest(const Args& args) { run_avx2<Loop>(args); }

template <class Loop, class Args> auto vectorised(bool wide) {
  return wide ? run_avx2<Loop, Args> : run_plain<Loop, Args>;
}
#else
inline void widen_eight_halves(const char* halves, u32* singles) {
  for (int i = 0; i < 8; ++i) singles[i] = half_to_single(load<u16>(halves + 2 * i));
}

constexpr bool kMayHaveWideVectors = false;
inline bool has_wide_vectors() { return false; }
template <class Loop, class Args> void run_widest(const Args& args) { run_plain<Loop>(args); }

template <class Loop, class Args> auto vectorised(bool) { return run_plain<Loop, Args>; }
#endif

// GCC would unroll a loop of 16 before its vectoriser sees it, and it would stay scalar. These are
// for loops that come to at most eight vectors, and two.
#ifdef __clang__
#define VECTORISE_FIRST
#define VECTORISE_SHORT
#else
#define VECTORISE_FIRST _Pragma("GCC unroll 8")
#define VECTORISE_SHORT _Pragma("GCC unroll 2")
#endif

// No step of the loop reads what another writes.
#ifdef __clang__
#define INDEPENDENT_STEPS
#else
#define INDEPENDENT_STEPS _Pragma("GCC ivdep")
#endif

// A stride that the compiler knows, which lets it use vectors.
template <i64 Bytes> struct Fixed {
  constexpr operator i64() const { return Bytes; }
};
