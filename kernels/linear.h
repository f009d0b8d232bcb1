// Matrix products, fused with what comes before and after them.
#pragma once

#include <optional>

#include "product.h"

namespace spec {

// norm(x) times each matrix, side by side, plus a bias and a residual.
class Projection {
 public:
  Projection(std::shared_ptr<Device> device, std::vector<MatrixPtr> parts, std::optional<Norm> norm,
             std::vector<float> bias);
  Rows apply(const Rows& x, const Rows* residual) const;

 private:
  std::shared_ptr<Device> device_;
  std::vector<MatrixPtr> parts_;
  std::optional<Norm> norm_;
  std::vector<float> bias_;  // empty for none
  int width_ = 0;
};

// norm(x), plus a residual.
class Normalisation {
 public:
  Normalisation(std::shared_ptr<Device> device, Norm norm) : device_(std::move(device)), norm_(std::move(norm)) {}
  Rows apply(const Rows& x, const Rows* residual) const;

 private:
  std::shared_ptr<Device> device_;
  Norm norm_;
};

// spec/kernels/operations.py explains the fields.
struct MlpSpec {
  std::optional<Norm> norm;
  Activation activation = Activation::Silu;
  std::optional<Norm> output_norm;
  bool no_residual = false;
};

// x + output_norm(down(activation(gate(norm(x))) * up(norm(x))))
class GatedMlp {
 public:
  GatedMlp(std::shared_ptr<Device> device, MlpSpec spec, MatrixPtr gate, MatrixPtr up, MatrixPtr down);
  Rows apply(const Rows& x) const;

 private:
  std::shared_ptr<Device> device_;
  MlpSpec spec_;
  MatrixPtr gate_, up_, down_;
  std::vector<MatrixPtr> inward_{gate_, up_}, outward_{down_};
  std::optional<Normalisation> output_norm_;
};

// Each head of a row times a matrix of its own. The last `passed` values of a head go through unchanged.
class HeadProjection {
 public:
  HeadProjection(std::shared_ptr<Device> device, std::vector<MatrixPtr> heads, int passed);
  Rows apply(const Rows& x) const;

 private:
  std::shared_ptr<Device> device_;
  std::vector<MatrixPtr> heads_;
  int passed_;
};

}  // namespace spec
