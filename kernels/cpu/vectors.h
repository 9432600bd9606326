// Compiles a loop twice on x86-64, for any processor and for AVX2, and chooses at run time.
//
// A loop is a struct with an always-inlined `run`, so that each copy gets its own instructions.
#pragma once
#include "arithmetic.h"

template <class Loop, class Args> void run_plain(const Args& args) { Loop::run(args); }

#ifdef __x86_64__
template <class Loop, class Args> __attribute__((target("avx2"))) void run_avx2(const Args& args) {
  Loop::run(args);
}

constexpr bool kMayHaveWideVectors = true;
inline bool has_wide_vectors() { return __builtin_cpu_supports("avx2"); }
template <class Loop, class Args> void run_widest(const Args& args) { run_avx2<Loop>(args); }

template <class Loop, class Args> auto vectorised(bool wide) {
  return wide ? run_avx2<Loop, Args> : run_plain<Loop, Args>;
}
#else
constexpr bool kMayHaveWideVectors = false;
inline bool has_wide_vectors() { return false; }
template <class Loop, class Args> void run_widest(const Args& args) { run_plain<Loop>(args); }

template <class Loop, class Args> auto vectorised(bool) { return run_plain<Loop, Args>; }
#endif

// GCC would unroll a loop of 16 before its vectoriser sees it, and it would stay scalar.
#ifdef __clang__
#define VECTORISE_FIRST
#else
#define VECTORISE_FIRST _Pragma("GCC unroll 8")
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
