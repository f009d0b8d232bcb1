#include "elementwise.h"

#include <algorithm>

namespace spec {
namespace {

constexpr int kPieceValues = 4096;  // a task's, which stay in L1 between its steps

}  // namespace

Scaling::Scaling(std::shared_ptr<Device> device, float factor, float soft_cap)
    : device_(std::move(device)), factor_(factor), soft_cap_(soft_cap) {
  require(soft_cap >= 0, "a cap is out of range");
}

Rows Scaling::apply(const Rows& x, const Rows* residual) const {
  require(!residual || (residual->count == x.count && residual->width == x.width), "the residual has another shape");
  Rows out(x.count, x.width);
  const size_t total = static_cast<size_t>(x.count) * x.width;
  std::lock_guard<std::mutex> lock(device_->mutex);
  device_->pool.run(static_cast<int>((total + kPieceValues - 1) / kPieceValues), [&](int task, int) {
    const size_t first = static_cast<size_t>(task) * kPieceValues, size = std::min<size_t>(kPieceValues, total - first);
    const size_t padded = round_up(size, kStrip);
    alignas(64) float piece[kPieceValues];
    for (size_t i = 0; i < size; i++) piece[i] = factor_ * x.row(0)[first + i];
    std::fill(piece + size, piece + padded, 0.0f);
    if (soft_cap_ > 0) device_->kernels.cap_softly(piece, static_cast<int>(padded), soft_cap_);
    for (size_t i = 0; residual && i < size; i++) piece[i] += residual->row(0)[first + i];
    std::copy_n(piece, size, out.row(0) + first);
  });
  return out;
}

LayerInput::LayerInput(std::shared_ptr<Device> device, Norm norm, int first_column, float table_scale)
    : device_(std::move(device)), norm_(std::move(norm)), first_column_(first_column), table_scale_(table_scale) {
  require(first_column >= 0 && !norm_.weight.empty(), "a layer's input is out of range");
}

// A few hundred values for each row are not worth waking the threads.
Rows LayerInput::apply(const Rows& gates, const Rows& projected, const Rows& looked_up) const {
  const int size = static_cast<int>(norm_.weight.size()), padded = static_cast<int>(round_up(size, kStrip));
  require(gates.width == size, "the gates do not fit the layer's input");
  for (const Rows* all : {&projected, &looked_up})
    require(all->count == gates.count && all->width - size >= first_column_, "the layers' inputs do not fit the rows");
  Rows out(gates.count, size);
  std::vector<float> gate(padded), input(padded);
  for (int row = 0; row < gates.count; row++) {
    device_->kernels.rms_norm(projected.row(row) + first_column_, norm_.weight.data(), norm_.epsilon, size, input.data());
    for (int i = 0; i < size; i++) input[i] += table_scale_ * looked_up.row(row)[first_column_ + i];
    std::copy_n(gates.row(row), size, gate.data());
    device_->kernels.gelu_gate(gate.data(), input.data(), padded);
    std::copy_n(gate.data(), size, out.row(row));
  }
  return out;
}

}  // namespace spec
