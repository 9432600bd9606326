// What CuPy's own kernels take from CUDA, for the host's compiler. Threads take turns on the
// emulator, so an atomic operation is a plain one.
#include <cuda_fp16.h>
#include <math.h>

#include <array>
#include <cassert>
#include <cstring>
#include <tuple>
#include <utility>

#undef __device__
#undef __global__
#undef __grid_constant__
#undef __launch_bounds__
#undef __forceinline__
// CUDA's headers have this type already.
#define ulonglong2 emulator_ulonglong2
#include "cuda.h"
#undef ulonglong2
#undef memcpy
#define __CUDACC_VER_MAJOR__ 13

// CUDA counts a thread that has ended as being at every barrier, and CuPy's scans rely on it.
#undef __syncthreads
inline bool meet_at_barrier(bool is_running) { return emulator::barrier("", 0, is_running); }
inline void __syncthreads() { meet_at_barrier(true); }

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flipped, int = 32) {
  emulator::u64 bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = EMULATOR_WARP(kShuffle, mask, bits, (threadIdx.x ^ flipped) % 32);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class A, class B> auto min(A a, B b) { return a != a || b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a != a || b > a ? b : a; }
template <class T> T rsqrt(T value) { return 1 / sqrt(value); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }

#define REINTERPRET(name, To, From) \
  inline To name(From value) { return __builtin_bit_cast(To, value); }
REINTERPRET(__int_as_float, float, int)
REINTERPRET(__float_as_int, int, float)
REINTERPRET(__longlong_as_double, double, long long)
REINTERPRET(__double_as_longlong, long long, double)

#define ATOMIC(name, Type, result) \
  inline Type name(Type* at, Type value) { return std::exchange(*at, result); }
#define INTEGER_ATOMICS(Type)                                    \
  ATOMIC(atomicAdd, Type, *at + value)                           \
  ATOMIC(atomicSub, Type, *at - value)                           \
  ATOMIC(atomicMin, Type, min(*at, value))                       \
  ATOMIC(atomicMax, Type, max(*at, value))                       \
  ATOMIC(atomicAnd, Type, *at & value)                           \
  ATOMIC(atomicOr, Type, *at | value)                            \
  ATOMIC(atomicXor, Type, *at ^ value)                           \
  inline Type atomicCAS(Type* at, Type expected, Type value) {   \
    return std::exchange(*at, *at == expected ? value : *at);    \
  }
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned long long)
ATOMIC(atomicAdd, float, *at + value)
ATOMIC(atomicAdd, double, *at + value)

namespace mock {

// The driver packs each parameter at the next multiple of 16 bytes.
template <auto Kernel, bool kHasBarriers> struct Entry;
template <class... Parameters, void (*Kernel)(Parameters...), bool kHasBarriers>
struct Entry<Kernel, kHasBarriers> {
  static constexpr emulator::u64 kSizes[] = {sizeof(Parameters)..., 0};

  static constexpr emulator::u64 offset(int parameter) {
    return parameter ? offset(parameter - 1) + (kSizes[parameter - 1] + 15) / 16 * 16 : 0;
  }
  template <size_t... Number> static void call(const char* args, std::index_sequence<Number...>) {
    Kernel(*(Parameters*)(args + offset(Number))...);
  }
  static void run(const void* args) {
    call(static_cast<const char*>(args), std::index_sequence_for<Parameters...>());
    while (kHasBarriers && meet_at_barrier(false)) continue;
  }
  static constexpr emulator::KernelInfo kInfo = {run, offset(sizeof...(Parameters))};
};

}  // namespace mock

#define DESCRIBE_KERNEL(name, has_barriers)                         \
  using Described = mock::Entry<name, has_barriers>;                \
  extern "C" const emulator::KernelInfo kernel_info = Described::kInfo; \
  extern "C" const auto parameter_sizes = std::to_array(Described::kSizes);
