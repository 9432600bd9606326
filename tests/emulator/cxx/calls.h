// What a kernel calls in the emulator. It includes nothing, so that kernels compile quickly.
#pragma once

namespace emulator {

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

struct KernelInfo {
  void (*run)(const void* args);
  u64 args_size;
};

enum class WarpOp { kSync, kBallot, kMatch, kShuffle, kShuffleUp };

__attribute__((const)) u32 thread_index();
__attribute__((const)) u32 block_index();
__attribute__((const)) u32 block_size();
__attribute__((const)) u32 grid_size();
__attribute__((const)) int count_bits(u32 bits);

// Returns whether any thread's predicate holds.
bool barrier(const char* file, int line, bool predicate);
u64 warp(const char* file, int line, WarpOp op, u32 mask, u64 value, u32 lane = 0);

// A store that may meet others, if all of them write the same bits.
void store_agreed(void* address, const void* value, u32 size);

// `declaration` is an address that only this variable has.
void* static_shared(const void* declaration, u64 size);
void* dynamic_shared();

// The inline PTX that the kernels use, named by opcode.
namespace ptx {
u32 and_b32(u32 a, u32 b);
u32 add_rn_f32(u32 a, u32 b);
u32 add_rp_f32(u32 a, u32 b);
u32 sub_rn_f32(u32 a, u32 b);
u64 add_rn_f64(u64 a, u64 b);
u32 mul_rn_f32(u32 a, u32 b);
u64 mul_rn_f64(u64 a, u64 b);
u32 div_rn_f32(u32 a, u32 b);
u64 div_rn_f64(u64 a, u64 b);
u32 cvt_rn_f32_u64(u64 count);
u64 cvt_rn_f64_u64(u64 count);
u32 cvt_f32_f16(u16 half);
u16 cvt_rn_f16_f32(u32 single);
u64 cvt_f64_f32(u32 single);
u32 cvt_rn_f32_f64(u64 wide);
u64 sub_rn_f64(u64 a, u64 b);
u32 clz_b64(u64 bits);
}  // namespace ptx

}  // namespace emulator
