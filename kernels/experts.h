#pragma once

#include <optional>

#include "hot_experts.h"
#include "routing.h"

namespace spec {

// spec/kernels/operations.py explains the fields. Each list may be empty.
struct ExpertsSpec {
  Norm norm;
  Routing routing;
  std::vector<float> shared_gate{};
  Activation activation = Activation::Silu;
  std::optional<Norm> router_norm{};
  std::vector<float> router_bias{}, expert_scales{};
  std::array<std::vector<float>, 3> biases{};  // of the routed experts' gate, up and down: [expert][output]
  bool no_residual = false;
};

// x + the weighted sum of some gated MLPs of norm(x).
//
// Rows are grouped by expert, so a pass reads each expert that it needs once. A row's experts add up in
// the order of their numbers, whichever other rows they serve.
class Experts {
 public:
  // Every row goes to the `shared` ones too. Without a router, it can only `mix`.
  Experts(std::shared_ptr<Device> device, ExpertsSpec spec, MatrixPtr router, std::vector<Expert> routed, std::vector<Expert> shared);
  Rows apply(const Rows& x) const;
  // The routed experts' sum alone, for choices that another device made: `used` for each row.
  Rows mix(const Rows& x, const std::vector<Choice>& choices) const;
  // Of the experts that stay in their file, those that are kept repacked just now.
  std::vector<int> held() const;

 private:
  struct Member {
    int row;
    float weight;
  };
  struct Group;
  const float* bias_of(size_t expert, int part) const;
  float* start(const Rows& x, bool residual, Rows& out) const;
  void finish(const std::vector<std::vector<Member>>& members, const float* normed, Rows& out) const;
  std::vector<std::vector<Member>> members_of(const std::vector<Choice>& choices) const;
  std::vector<std::vector<Member>> route(const Rows& x, float* normed) const;
  std::vector<Group> group(const std::vector<std::vector<Member>>& members) const;
  void expand(const std::vector<Group>& groups, const float* normed) const;
  void contract(const std::vector<Group>& groups, Rows& out) const;

  std::shared_ptr<Device> device_;
  ExpertsSpec spec_;
  MatrixPtr router_;
  std::vector<Expert> experts_;  // the routed ones first
  std::unique_ptr<HotExperts> hot_;
};

}  // namespace spec
