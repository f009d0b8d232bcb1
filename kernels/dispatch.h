#pragma once

#include <string>
#include <vector>

#include "kernel_table.h"

namespace spec {

// The instruction sets that this processor and operating system can run, fastest first.
std::vector<std::string> instruction_sets();

const KernelTable& kernels_for(const std::string& instruction_set);
// Null if none goes with these kernels here.
const MatrixUnitTable* matrix_unit_for(const KernelTable& kernels);

}  // namespace spec
