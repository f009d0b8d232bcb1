#include "routing.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "device.h"

namespace spec {
namespace {

constexpr float kTaken = -std::numeric_limits<float>::infinity();

// The first of the largest values, which it then rules out.
int take_best(float* values, int count) {
  const int best = static_cast<int>(std::max_element(values, values + count) - values);
  values[best] = kTaken;
  return best;
}

float group_merit(const float* merits, int size, bool best_two) {
  float best = kTaken, second = kTaken;
  for (int i = 0; i < size; i++) {
    second = std::max(second, std::min(best, merits[i]));
    best = std::max(best, merits[i]);
  }
  return best_two && size > 1 ? best + second : best;
}

}  // namespace

void Routing::check(int experts) const {
  require(groups > 0 && experts % groups == 0 && groups_used > 0 && groups_used <= groups && used > 0 &&
              used <= experts / groups * groups_used && (bias.empty() || bias.size() == static_cast<size_t>(experts)),
          "the routing does not fit the experts");
}

void Routing::choose(float* scores, int experts, float* scratch, Choice* out) const {
  if (sigmoid) {
    for (int i = 0; i < experts; i++) scores[i] = 1 / (1 + std::exp(-scores[i]));
  } else {
    const float largest = *std::max_element(scores, scores + experts);
    float sum = 0;
    for (int i = 0; i < experts; i++) sum += scores[i] = std::exp(scores[i] - largest);
    for (int i = 0; i < experts; i++) scores[i] /= sum;
  }
  float *merits = scratch, *group_merits = scratch + experts;
  for (int i = 0; i < experts; i++) {
    const float merit = scores[i] + (bias.empty() ? 0 : bias[i]);
    // Above kTaken even if it is NaN, which still reaches the output through the weight.
    merits[i] = merit > -1e30f ? merit : -1e30f;
  }
  if (groups_used < groups) {
    const int size = experts / groups;
    for (int group = 0; group < groups; group++) group_merits[group] = group_merit(merits + group * size, size, sigmoid);
    for (int i = 0; i < groups_used; i++) take_best(group_merits, groups);
    for (int group = 0; group < groups; group++)
      if (group_merits[group] != kTaken) std::fill_n(merits + group * size, size, kTaken);
  }
  float total = 1e-20f;
  for (int i = 0; i < used; i++) {
    const int expert = take_best(merits, experts);
    out[i] = {expert, scores[expert]};
    total += scores[expert];
  }
  for (int i = 0; i < used; i++) out[i].weight = (normalised ? out[i].weight / total : out[i].weight) * scale;
}

}  // namespace spec
