#include "linear.h"

namespace spec {

Projection::Projection(std::shared_ptr<Device> device, std::vector<MatrixPtr> parts, std::optional<Norm> norm,
                       std::vector<float> bias)
    : device_(std::move(device)), parts_(std::move(parts)), norm_(std::move(norm)), bias_(std::move(bias)) {
  require(!parts_.empty() && parts_[0], "a projection needs a matrix");
  for (const MatrixPtr& part : parts_) {
    require_matrix(part, norm_ ? norm_->weight.size() : parts_[0]->columns);
    width_ += part->rows;
  }
  require(bias_.empty() || bias_.size() == static_cast<size_t>(width_), "a bias does not fit its matrices");
}

Rows Projection::apply(const Rows& x, const Rows* residual) const {
  require(x.width == parts_[0]->columns, "the rows do not fit the projection");
  require(!residual || (residual->count == x.count && residual->width == width_), "the residual has another shape");
  Rows out(x.count, width_);
  std::lock_guard<std::mutex> lock(device_->mutex);
  for_each_sweep(x.count, [&](int first, int rows) {
    const Destination destination{out.row(first), bias_.empty() ? nullptr : bias_.data(),
                                  residual ? residual->row(first) : nullptr, static_cast<size_t>(width_)};
    multiply(*device_, parts_, prepare(*device_, x.row(first), rows, norm_ ? &*norm_ : nullptr, parts_).data(), destination);
  });
  return out;
}

Rows Normalisation::apply(const Rows& x, const Rows* residual) const {
  require(static_cast<size_t>(x.width) == norm_.weight.size(), "the rows do not fit the norm");
  require(!residual || (residual->count == x.count && residual->width == x.width), "the residual has another shape");
  Rows out(x.count, x.width);
  std::lock_guard<std::mutex> lock(device_->mutex);
  const int step = std::max(1, kParallelValues / x.width);
  device_->pool.run((x.count + step - 1) / step, [&](int task, int) {
    for (int row = task * step; row < std::min(x.count, (task + 1) * step); row++) {
      device_->kernels.rms_norm(x.row(row), norm_.weight.data(), norm_.epsilon, x.width, out.row(row));
      for (int i = 0; residual && i < x.width; i++) out.row(row)[i] += residual->row(row)[i];
    }
  });
  return out;
}

GatedMlp::GatedMlp(std::shared_ptr<Device> device, MlpSpec spec, MatrixPtr gate, MatrixPtr up, MatrixPtr down)
    : device_(std::move(device)), spec_(std::move(spec)), gate_(std::move(gate)), up_(std::move(up)), down_(std::move(down)) {
  require(gate_ != nullptr, "an MLP needs a gate");
  require_mlp(gate_, up_, down_, spec_.norm ? spec_.norm->weight.size() : gate_->columns);
  if (spec_.output_norm) output_norm_.emplace(device_, *spec_.output_norm);
}

Rows GatedMlp::apply(const Rows& x) const {
  require(x.width == gate_->columns, "the rows do not fit the MLP");
  Rows out(x.count, x.width);
  const Norm* norm = spec_.norm ? &*spec_.norm : nullptr;
  Device& device = *device_;
  for_each_sweep(x.count, [&](int first, int rows) {
    std::lock_guard<std::mutex> lock(device.mutex);
    const std::vector<Operand> inputs = prepare(device, x.row(first), rows, norm, inward_);
    const Operand hidden = reserve_operand(device, device.hidden, rows, *down_);
    // The pool's runs of tasks are the nodes' slices.
    device.pool.run(gate_->panels(), [this, &device, gates = inputs[0], ups = inputs[1], hidden](int panel, int thread) {
      gate_panel(device, thread, *gate_, gates, *up_, ups, panel, *down_, hidden, {spec_.activation});
    });
    const float* residual = output_norm_ || spec_.no_residual ? nullptr : x.row(first);
    multiply(device, outward_, &hidden, {out.row(first), nullptr, residual, static_cast<size_t>(x.width)});
  });
  if (output_norm_) return output_norm_->apply(out, spec_.no_residual ? nullptr : &x);
  return out;
}

HeadProjection::HeadProjection(std::shared_ptr<Device> device, std::vector<MatrixPtr> heads, int passed)
    : device_(std::move(device)), heads_(std::move(heads)), passed_(passed) {
  require(!heads_.empty() && heads_[0] && passed >= 0, "a projection needs a matrix");
  for (const MatrixPtr& head : heads_) {
    require_matrix(head, heads_[0]->columns);
    require(head->rows == heads_[0]->rows, "the heads' matrices differ in size");
  }
}

Rows HeadProjection::apply(const Rows& x) const {
  const int heads = static_cast<int>(heads_.size()), inputs = heads_[0]->columns, outputs = heads_[0]->rows;
  require(x.width == heads * (inputs + passed_), "the rows do not fit the heads");
  Rows out(x.count, heads * (outputs + passed_));
  Device& device = *device_;
  std::lock_guard<std::mutex> lock(device.mutex);
  reserve_thread_operands(device, inputs);
  device.pool.run(heads, [&](int head, int thread) {
    const Matrix& matrix = *heads_[head];
    const int column = head * (outputs + passed_);
    for_each_sweep(x.count, [&](int first, int rows) {
      const Operand input = reserve_operand(device, device.thread_operands[thread], rows, matrix);
      for (int row = 0; row < rows; row++) {
        const float* source = x.row(first + row) + head * (inputs + passed_);
        set_row(device, input, row, source, matrix);
        std::copy_n(source + inputs, passed_, out.row(first + row) + column + outputs);
      }
      const Destination destination{out.row(first), nullptr, nullptr, static_cast<size_t>(out.width)};
      for (int panel = 0; panel < matrix.panels(); panel++) {
        PanelSums sums;
        matrix.multiply(panel, thread, input, sums.values);
        destination.write(sums, rows, column + panel * kPanelRows, lanes_of(matrix, panel));
      }
    });
  });
  return out;
}

}  // namespace spec
