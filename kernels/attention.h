#pragma once

#include <optional>

#include "batch.h"

namespace spec {

// spec/kernels/operations.py explains the fields.
struct AttentionSpec {
  int heads = 0, kv_heads = 0, head_size = 0;
  Rope rope;
  std::optional<Norm> query_norm, key_norm;
  std::optional<float> scale;
  float soft_cap = 0;
  std::vector<float> sinks;  // empty for none
  int window = 0;
  bool sees_later = false, gated = false;
  std::optional<Norm> value_norm{};
  bool norms_span_heads = false, reads_only = false, text_only = false;
  float query_growth = 0;
  int growth_period = 1;
};

// Normalises and rotates queries and keys, stores keys and values, and attends.
class Attention {
 public:
  Attention(std::shared_ptr<Device> device, int layer, AttentionSpec spec);

  // A row of `qkv` is the query heads, then the key heads, then the value heads.
  // If it `reads_only`, there are only queries. If `gated`, each query is followed by a sigmoid gate for its output.
  Rows apply(const Rows& qkv, const Batch& batch) const;
  // Only stores. A row is the key heads, then the value heads.
  void inject(const Rows& keys_and_values, const Batch& batch) const;

 private:
  class Pass;
  Rows with_spanning_norms(const Rows& qkv) const;
  void reserve(const Rows& rows, int heads, const Batch& batch) const;

  std::shared_ptr<Device> device_;
  int layer_;
  AttentionSpec spec_;
};

}  // namespace spec
