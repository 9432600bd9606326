// CUDA's keywords and intrinsics, for a kernel that the host's compiler builds.
#pragma once
#include "calls.h"

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
// Inlining gives each access its own address, by which a warp's lanes are matched up.
#define __forceinline__ inline __attribute__((always_inline))
#define memcpy __builtin_memcpy

#define threadIdx (emulator::Dim{emulator::thread_index()})
#define blockIdx (emulator::Dim{emulator::block_index()})
#define blockDim (emulator::Dim{emulator::block_size()})
#define gridDim (emulator::Dim{emulator::grid_size()})

#define EMULATOR_SITE __FILE__, __LINE__
#define EMULATOR_WARP(op, ...) emulator::warp(EMULATOR_SITE, emulator::WarpOp::op, __VA_ARGS__)

#define __syncthreads() emulator::barrier(EMULATOR_SITE, false)
#define __syncthreads_or(predicate) emulator::barrier(EMULATOR_SITE, predicate)
#define __syncwarp() EMULATOR_WARP(kSync, ~0u, 0)
#define __ballot_sync(mask, predicate) unsigned(EMULATOR_WARP(kBallot, mask, bool(predicate)))
#define __any_sync(mask, predicate) (__ballot_sync(mask, predicate) != 0)
#define __match_any_sync(mask, value) unsigned(EMULATOR_WARP(kMatch, mask, value))
#define __shfl_sync(mask, value, lane) \
  decltype(+(value))(EMULATOR_WARP(kShuffle, mask, value, lane))
#define __shfl_up_sync(mask, value, distance) \
  decltype(+(value))(EMULATOR_WARP(kShuffleUp, mask, value, distance))

__forceinline__ int __ffs(unsigned bits) { return __builtin_ffs(bits); }
__forceinline__ int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
__forceinline__ int __popc(unsigned bits) { return emulator::count_bits(bits); }
__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return emulator::u64(a) * b >> 32; }
__forceinline__ emulator::u64 __umul64hi(emulator::u64 a, emulator::u64 b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

struct alignas(16) ulonglong2 {
  emulator::u64 x, y;
};
template <class T> __forceinline__ void __stwb(T* address, T value) {
  emulator::store_agreed(address, &value, sizeof(T));
}

namespace emulator {

struct Dim {
  unsigned x;
};

template <auto Kernel> struct Entry;
template <class Args, void (*Kernel)(Args)> struct Entry<Kernel> {
  static void run(const void* args) { Kernel(*static_cast<const Args*>(args)); }
  static constexpr KernelInfo kInfo = {run, sizeof(Args)};
};

}  // namespace emulator
