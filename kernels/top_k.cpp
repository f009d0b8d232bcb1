#include "top_k.h"

#include <algorithm>
#include <limits>

#include "dispatch.h"

namespace spec {

std::vector<int64_t> top_k(const float* values, int64_t size, int64_t k) {
  k = std::min(k, size);
  if (k <= 0) return {};
  const auto better = [values](int64_t a, int64_t b) { return values[a] > values[b] || (values[a] == values[b] && a < b); };
  static const KernelTable& kernels = kernels_for(instruction_sets()[0]);
  std::vector<int64_t> best;
  float floor = -std::numeric_limits<float>::infinity();
  // Nearly every run has nothing above the floor.
  for (int64_t first = 0; (first = kernels.skip_below(values, first, size, floor)) < size; first += kScanValues) {
    const int64_t end = std::min(size, first + kScanValues);
    for (int64_t i = first; i < end; i++)
      if (values[i] > floor) best.push_back(i);
    if (static_cast<int64_t>(best.size()) >= 2 * k) {
      std::nth_element(best.begin(), best.begin() + (k - 1), best.end(), better);
      best.resize(k);
      floor = values[best.back()];
    }
  }
  std::sort(best.begin(), best.end(), better);
  best.resize(std::min<size_t>(best.size(), k));
  return best;
}

}  // namespace spec
