#pragma once

#include "batch.h"

namespace spec {

// Attention in which every head reads one cached entry for each position: a latent, and then rope's channels.
// A query has the same two parts, and a head's output is a blend of latents.
class LatentAttention {
 public:
  LatentAttention(std::shared_ptr<Device> device, int layer, int heads, Norm latent_norm, Rope rope, float scale);
  Rows apply(const Rows& queries, const Rows& entries, const Batch& batch) const;

 private:
  class Pass;
  int size() const { return rank() + 2 * rope_.pairs(); }
  int rank() const { return static_cast<int>(norm_.weight.size()); }

  std::shared_ptr<Device> device_;
  int layer_, heads_;
  Norm norm_;
  Rope rope_;
  float scale_;
};

}  // namespace spec
