// The instruction sets that this build and this processor have in common.
#pragma once

#include <string>
#include <vector>

#include "kernels.hpp"

namespace gaussmix {

struct Target {
  std::string name;
  const Kernels* kernels;
};

// Fastest first.
std::vector<Target> available_targets();

}  // namespace gaussmix
