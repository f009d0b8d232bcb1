#pragma once

#include <optional>

#include "batch.h"

namespace spec {

// What a row sees. Unless both are left as they are, a sequence's rows must be a chain.
struct Mask {
  int window = 0;           // only this many positions up to its own; 0 for all
  bool sees_later = false;  // also the rows after it in the pass
};

// Normalises and rotates queries and keys, stores keys and values, and attends.
class Attention {
 public:
  Attention(std::shared_ptr<Device> device, int layer, int heads, int kv_heads, int head_size, bool adjacent_pairs,
            std::optional<Norm> query_norm, std::optional<Norm> key_norm, Mask mask = {}, bool gated = false);

  // A row of `qkv` is the query heads, then the key heads, then the value heads.
  // If `gated`, each query is followed by a sigmoid gate for its output.
  Rows apply(const Rows& qkv, const Batch& batch) const;
  // Only stores. A row is the key heads, then the value heads.
  void inject(const Rows& keys_and_values, const Batch& batch) const;

 private:
  struct Job;
  void reserve(const Rows& rows, int heads, const Batch& batch) const;
  void store_all(const Rows& rows, const Batch& batch) const;
  std::vector<Job> plan(const Batch& batch) const;
  void position_head(const float* head, const std::optional<Norm>& norm, const Batch& batch, int row, float* out) const;
  void store(const Rows& rows, const Batch& batch, const Batch::Sequence& sequence, int kv_head, float* scratch) const;
  void attend(const Rows& qkv, const Batch& batch, const Job& job, float* scratch, Rows& out) const;

  std::shared_ptr<Device> device_;
  int layer_, heads_, kv_heads_, head_size_;
  bool adjacent_pairs_;
  std::optional<Norm> query_norm_, key_norm_;
  Mask mask_;
  bool gated_;
};

}  // namespace spec
