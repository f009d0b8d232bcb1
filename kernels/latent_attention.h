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
  struct Job;
  int size() const { return rank() + 2 * rope_.pairs(); }
  int rank() const { return static_cast<int>(norm_.weight.size()); }
  std::vector<Job> plan(const Batch& batch) const;
  void store(const Rows& entries, const Batch& batch) const;
  AttentionTask start(const Rows& queries, const Batch& batch, Job& job, float* scratch) const;
  void finish(const Job& job, const AttentionTask& task, int first, int end, Rows& out) const;
  void run_together(const Rows& queries, const Batch& batch, std::vector<Job>& jobs, Rows& out) const;

  std::shared_ptr<Device> device_;
  int layer_, heads_;
  Norm norm_;
  Rope rope_;
  float scale_;
};

}  // namespace spec
