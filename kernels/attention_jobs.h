// Shares attention's work among threads. The caller holds the device's mutex.
#pragma once

#include "batch.h"

namespace spec {

// One query head of one row of the pass.
struct HeadOfRow {
  int row, head;
};

// What differs between kinds of attention. Any thread may call these.
class Heads {
 public:
  // Writes the query, already scaled, and says what it sees.
  virtual Query query(const Batch::Sequence& sequence, HeadOfRow which, float* vector) const = 0;
  // Takes the result, which is padded with zeros to whole blocks. `scratch` has room for as much.
  virtual void finish(HeadOfRow which, float* blended, float* scratch) const = 0;
  // Puts the pass's own rows in the cache. `scratch` has room for two entries.
  virtual void store(const Batch::Sequence& sequence, int kv_head, int row, float* scratch) const = 0;

  int layer = 0, count = 0;
  int width = 0;   // of a result
  int window = 0;  // 0 for none
  float soft_cap = 0;
  const float* sinks = nullptr;  // each head's: a score that takes part in the softmax, and has no value
  bool stores = true;

 protected:
  ~Heads() = default;
};

void store_rows(Device& device, const Batch& batch, const Heads& heads);
// Stores first, if the heads do.
void attend(Device& device, const Batch& batch, const Heads& heads);

}  // namespace spec
