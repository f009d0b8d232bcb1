// A cheaper output head for a draft model, of whose logits only the best few matter.
#pragma once

#include "linear.h"

namespace spec {

// Scores every token with a 4-bit copy of the head, and then the best of them again with the head itself.
class DraftHead {
 public:
  static constexpr int kRescored = 8;

  DraftHead(std::shared_ptr<Device> device, MatrixPtr head, Norm norm);
  Rows apply(const Rows& x) const;

 private:
  std::shared_ptr<Device> device_;
  MatrixPtr head_;
  Norm norm_;
  Projection rough_;
};

}  // namespace spec
