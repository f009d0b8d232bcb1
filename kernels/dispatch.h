#pragma once

#include <string>
#include <vector>

#include "kernel_table.h"

namespace spec {

// The instruction sets that this processor and operating system can run, fastest first.
std::vector<std::string> instruction_sets();

const KernelTable& kernels_for(const std::string& instruction_set);

}  // namespace spec
