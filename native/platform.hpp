// All that the core asks of the system and the processor beyond standard C++.
#pragma once

#include <stdint.h>
#if !defined(_WIN32)
#include <pthread.h>
#endif
#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace gaussmix {

// Windows has no fork.
inline void in_forked_child([[maybe_unused]] void (*handler)()) {
#if !defined(_WIN32)
  pthread_atfork(nullptr, nullptr, handler);
#endif
}

#if defined(__x86_64__)
// What the processor has, provided that the system saves its registers when it switches threads.
struct InstructionSets {
  bool avx2 = false;    // with FMA
  bool avx512 = false;  // F, DQ and VL
};

// __builtin_cpu_supports needs a part of the compiler's runtime library that not every toolchain has.
inline InstructionSets instruction_sets() {
  constexpr uint32_t kYmmState = 0x06, kZmmState = 0xe6;
  const auto all = [](uint32_t flags, uint32_t wanted) { return (flags & wanted) == wanted; };
  uint32_t eax, ebx, ecx, edx, saved;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return {};
  if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return {};
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  const bool avx2 = all(saved, kYmmState) && all(ebx, bit_AVX2);
  return {avx2, avx2 && all(saved, kZmmState) && all(ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL)};
}
#endif

}  // namespace gaussmix
