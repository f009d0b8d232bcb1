// Which experts a row goes to.
#pragma once

#include <vector>

namespace spec {

struct Choice {
  int expert;
  float weight;
};

// spec/kernels/backend.py explains the fields.
struct Routing {
  int used;
  bool sigmoid, normalised;
  float scale;
  int groups, groups_used;
  std::vector<float> bias;  // empty for none

  void check(int experts) const;
  // Writes `used` different experts, whatever the logits are. It overwrites them, and 2 * experts of scratch.
  void choose(float* logits, int experts, float* scratch, Choice* out) const;
};

}  // namespace spec
