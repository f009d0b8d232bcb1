#pragma once

#include <array>

#include "product.h"
#include "routing.h"

namespace spec {

using Expert = std::array<MatrixPtr, 3>;  // gate, up, down

// x + the weighted sum of some gated MLPs of norm(x).
//
// Rows are grouped by expert, so a pass reads each expert that it needs once. A row's experts add up in
// the order of their numbers, whichever other rows they serve.
class Experts {
 public:
  // Every row goes to the `shared` ones too, weighted by sigmoid(shared_gate . norm(x)) unless that is empty.
  // Without a router, it can only `mix`.
  Experts(std::shared_ptr<Device> device, Norm norm, MatrixPtr router, Routing routing, std::vector<Expert> routed,
          std::vector<Expert> shared, std::vector<float> shared_gate);
  Rows apply(const Rows& x) const;
  // The routed experts' sum alone, for choices that another device made: `used` for each row.
  Rows mix(const Rows& x, const std::vector<Choice>& choices) const;

 private:
  struct Member {
    int row;
    float weight;
  };
  struct Group;
  float* normalise(const Rows& x) const;
  std::vector<std::vector<Member>> members_of(const std::vector<Choice>& choices) const;
  std::vector<std::vector<Member>> route(const Rows& x, float* normed) const;
  std::vector<Group> group(const std::vector<std::vector<Member>>& members) const;
  void expand(const std::vector<Group>& groups, const float* normed) const;
  void contract(const std::vector<Group>& groups, Rows& out) const;

  std::shared_ptr<Device> device_;
  Norm norm_;
  MatrixPtr router_;
  Routing routing_;
  std::vector<Expert> experts_;  // the routed ones first
  std::vector<float> shared_gate_;
};

}  // namespace spec
