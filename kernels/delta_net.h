#pragma once

#include "batch.h"

namespace spec {

// A gated delta net between its two projections: a short causal convolution, the recurrence, and a gated norm.
class DeltaNet {
 public:
  // `convolution` is [channels][filter_size]. A head's log decay is its rate times softplus(input + bias).
  DeltaNet(std::shared_ptr<Device> device, int layer, DeltaShape shape, const std::vector<float>& convolution,
           std::vector<float> decay_rates, std::vector<float> decay_biases, Norm norm);

  // A row is the queries, keys and values; the output's gates; then for each value head an input to its
  // decay; then one to its strength of writing.
  Rows apply(const Rows& x, const Batch& batch) const;

 private:
  struct Part;
  void convolve(const Rows& x, const Part& part, int head) const;
  void recur(const Rows& x, const Part& part, int value_head, float* scratch, Rows& out) const;
  size_t scratch_size(const Batch::Sequence& sequence) const;

  std::shared_ptr<Device> device_;
  int layer_;
  DeltaShape shape_;
  std::vector<float> convolution_;  // [head][filter_size][padded size]
  std::vector<float> decay_rates_, decay_biases_;
  Norm norm_, query_norm_, key_norm_;
};

}  // namespace spec
