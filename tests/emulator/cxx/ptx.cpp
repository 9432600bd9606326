// PTX arithmetic on the host. NaNs come out with every payload bit set, as they do on a GPU.
#include <bit>
#include <cmath>

#include "calls.h"

namespace emulator {
namespace {

float number(u32 bits) { return std::bit_cast<float>(bits); }
double number(u64 bits) { return std::bit_cast<double>(bits); }
u16 bits_of(_Float16 value) { return value != value ? 0x7fff : std::bit_cast<u16>(value); }
u32 bits_of(float value) { return value != value ? ~0u >> 1 : std::bit_cast<u32>(value); }
u64 bits_of(double value) { return value != value ? ~0ull >> 1 : std::bit_cast<u64>(value); }

}  // namespace

int count_bits(u32 bits) { return std::popcount(bits); }

u32 ptx::and_b32(u32 a, u32 b) { return a & b; }
u32 ptx::add_rn_f32(u32 a, u32 b) { return bits_of(number(a) + number(b)); }
u32 ptx::sub_rn_f32(u32 a, u32 b) { return bits_of(number(a) - number(b)); }
u64 ptx::add_rn_f64(u64 a, u64 b) { return bits_of(number(a) + number(b)); }
u32 ptx::mul_rn_f32(u32 a, u32 b) { return bits_of(number(a) * number(b)); }
u64 ptx::mul_rn_f64(u64 a, u64 b) { return bits_of(number(a) * number(b)); }
u32 ptx::div_rn_f32(u32 a, u32 b) { return bits_of(number(a) / number(b)); }
u64 ptx::div_rn_f64(u64 a, u64 b) { return bits_of(number(a) / number(b)); }
u32 ptx::cvt_rn_f32_u64(u64 count) { return bits_of(float(count)); }
u64 ptx::cvt_rn_f64_u64(u64 count) { return bits_of(double(count)); }
u32 ptx::cvt_f32_f16(u16 half) { return bits_of(float(std::bit_cast<_Float16>(half))); }
u16 ptx::cvt_rn_f16_f32(u32 single) { return bits_of(_Float16(number(single))); }
u64 ptx::cvt_f64_f32(u32 single) { return bits_of(double(number(single))); }
u32 ptx::cvt_rn_f32_f64(u64 wide) { return bits_of(float(number(wide))); }
u64 ptx::sub_rn_f64(u64 a, u64 b) { return bits_of(number(a) - number(b)); }
u32 ptx::clz_b64(u64 bits) { return std::countl_zero(bits); }

u32 ptx::add_rp_f32(u32 a, u32 b) {
  const float x = number(a), y = number(b), sum = x + y;
  // The sum less its larger term is exact.
  const bool fell_short = std::abs(x) < std::abs(y) ? sum - y < x : sum - x < y;
  return bits_of(fell_short ? std::nextafter(sum, INFINITY) : sum);
}

}  // namespace emulator
