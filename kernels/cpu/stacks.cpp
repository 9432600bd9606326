#include "stacks.h"

#include <cstddef>
#include <cstdint>

namespace {

// The loops take about half of this.
constexpr size_t kEnoughStack = 256 << 10;

// Where this thread's stack would overflow, or 0.
uintptr_t find_stack_end() {
#if defined(__APPLE__)
  const pthread_t self = pthread_self();
  return uintptr_t(pthread_get_stackaddr_np(self)) - pthread_get_stacksize_np(self);
#elif defined(__linux__)
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes)) return 0;
  void* end = nullptr;
  size_t size;
  pthread_attr_getstack(&attributes, &end, &size);
  pthread_attr_destroy(&attributes);
  return uintptr_t(end);
#else
  return 0;
#endif
}

}  // namespace

bool has_enough_stack() {
  thread_local const uintptr_t end = find_stack_end();
  return uintptr_t(__builtin_frame_address(0)) - end >= kEnoughStack;
}

bool start_thread(pthread_t& thread, void* (*function)(void*), void* argument) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes)) return false;
  size_t usual = 0;
  pthread_attr_getstacksize(&attributes, &usual);
  // Other libraries' thread-local data comes out of it too.
  if (usual < 4 * kEnoughStack) pthread_attr_setstacksize(&attributes, 4 * kEnoughStack);
  const bool has_started = !pthread_create(&thread, &attributes, function, argument);
  pthread_attr_destroy(&attributes);
  return has_started;
}
