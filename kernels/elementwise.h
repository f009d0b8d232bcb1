// Operations with no matrix. spec/kernels/operations.py explains their fields.
#pragma once

#include "device.h"

namespace spec {

class Scaling {
 public:
  Scaling(std::shared_ptr<Device> device, float factor, float soft_cap);
  Rows apply(const Rows& x, const Rows* residual) const;

 private:
  std::shared_ptr<Device> device_;
  float factor_, soft_cap_;
};

class LayerInput {
 public:
  LayerInput(std::shared_ptr<Device> device, Norm norm, int first_column, float table_scale);
  Rows apply(const Rows& gates, const Rows& projected, const Rows& looked_up) const;

 private:
  std::shared_ptr<Device> device_;
  Norm norm_;
  int first_column_;
  float table_scale_;
};

}  // namespace spec
