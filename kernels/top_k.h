#pragma once

#include <cstdint>
#include <vector>

namespace spec {

// The indices of the k largest values, largest first and the lower index first among equals.
// Values that are NaN or minus infinity are left out.
std::vector<int64_t> top_k(const float* values, int64_t size, int64_t k);

}  // namespace spec
