#pragma once

#include "batch.h"
#include "memory.h"

namespace spec {

// Mixes each row with those before it in its sequence. spec/kernels/operations.py explains the fields.
class Convolution {
 public:
  Convolution(std::vector<float> base, int width, int group_size, int first_column);
  Rows apply(const Rows& x, const Rows& changes, const Batch& batch, const Rows* residual) const;

 private:
  std::vector<float> base_;  // [filter size][width]
  int width_, group_size_, first_column_;
};

}  // namespace spec
