#include "top_k.h"

#include <algorithm>
#include <limits>

namespace spec {

std::vector<int64_t> top_k(const float* values, int64_t size, int64_t k) {
  k = std::min(k, size);
  if (k <= 0) return {};
  const auto better = [values](int64_t a, int64_t b) { return values[a] > values[b] || (values[a] == values[b] && a < b); };
  constexpr int64_t kRun = 32;
  std::vector<int64_t> best;
  float floor = -std::numeric_limits<float>::infinity();
  for (int64_t first = 0; first < size; first += kRun) {
    const int64_t end = std::min(size, first + kRun);
    // Nearly every run has nothing above the floor, and this count vectorizes.
    int above = 0;
    for (int64_t i = first; i < end; i++) above += values[i] > floor;
    if (above == 0) continue;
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
