#include "dispatch.hpp"

#include "platform.hpp"

namespace gaussmix {

namespace baseline {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

std::vector<Target> available_targets() {
  std::vector<Target> targets;
#if defined(__x86_64__)
  const InstructionSets usable = instruction_sets();
  if (usable.avx512) targets.push_back({"avx512", &avx512::kernels});
  if (usable.avx2) targets.push_back({"avx2", &avx2::kernels});
#endif
#if defined(__aarch64__)
  targets.push_back({"neon", &baseline::kernels});
#else
  targets.push_back({"baseline", &baseline::kernels});
#endif
  return targets;
}

}  // namespace gaussmix
