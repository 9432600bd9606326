// The functions that GCC's sanitizers call. Kernels are instrumented, but linked to these instead
// of the sanitizers' own libraries.
#include <cstring>

#include "emulator.h"

using namespace emulator;

namespace {

__attribute__((always_inline)) inline void observe(void* pointer, u32 size, bool writes,
                                                   const void* agreed = nullptr) {
  const u64 address = reinterpret_cast<u64>(pointer);
  if (address - reinterpret_cast<u64>(private_memory) < kPrivateBytes) return;
  check_access({address, size, writes, __builtin_return_address(0), agreed});
}

struct Location {
  const char* file;
  u32 line;
};

}  // namespace

void emulator::store_agreed(void* address, const void* value, u32 size) {
  observe(address, size, true, value);
  memcpy(address, value, size);
}

#define ACCESS_HOOKS(size)                                            \
  EXPORT void __tsan_read##size(void* p) { observe(p, size, false); } \
  EXPORT void __tsan_write##size(void* p) { observe(p, size, true); }

ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
EXPORT void __tsan_read_range(void* p, u64 size) { observe(p, size, false); }
EXPORT void __tsan_write_range(void* p, u64 size) { observe(p, size, true); }
EXPORT void __tsan_init() {}

#define UNDEFINED_HOOK(name, what)                     \
  EXPORT void __ubsan_handle_##name##_abort(const Location* at) { \
    fault(nullptr, what " at %s:%u", at->file, at->line);  \
  }

UNDEFINED_HOOK(out_of_bounds, "out-of-bounds array subscript")
UNDEFINED_HOOK(shift_out_of_bounds, "undefined shift")
UNDEFINED_HOOK(divrem_overflow, "division by zero")
UNDEFINED_HOOK(add_overflow, "signed overflow")
UNDEFINED_HOOK(sub_overflow, "signed overflow")
UNDEFINED_HOOK(mul_overflow, "signed overflow")
UNDEFINED_HOOK(negate_overflow, "signed overflow")
