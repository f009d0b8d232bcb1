#include "linear.h"

#include <algorithm>

namespace spec {
namespace {

// Rows multiplied in one sweep over the weights. Their sums must stay in L1 and their inputs in L2.
constexpr int kSweepRows = 64;
// Below this many values, preparing rows takes less time than handing them to other threads.
constexpr int kParallelValues = 8192;

struct alignas(64) PanelSums { float values[kSweepRows * kPanelRows]; };

// Calls sweep(first, count) on nearly equal runs of rows.
template <class Sweep>
void for_each_sweep(int rows, const Sweep& sweep) {
  const int sweeps = (rows + kSweepRows - 1) / kSweepRows;
  if (sweeps == 0) return;
  const int step = static_cast<int>(round_up((rows + sweeps - 1) / sweeps, 4));
  for (int first = 0; first < rows; first += step) sweep(first, std::min(step, rows - first));
}

Operand reserve_operand(OperandStorage& storage, int rows, int columns) {
  const size_t size = static_cast<size_t>(rows) * columns;
  return {rows, columns, storage.values.reserve(size), storage.blocks.reserve(size / kBlockInputs)};
}

Operand prepare(Device& device, OperandStorage& storage, const float* x, int rows, const Norm* norm,
                const Matrix& matrix) {
  const Layout layout = layout_of(matrix.format());
  const int columns = matrix.columns;
  const Operand operand = reserve_operand(storage, rows, columns);
  // Four rows' blocks fill whole cache lines, so threads seldom write to the same one.
  const int step = rows * columns < kParallelValues ? rows : 4;
  device.pool.run((rows + step - 1) / step, [&](int task, int) {
    for (int row = task * step; row < std::min(rows, (task + 1) * step); row++) {
      const float* source = x + static_cast<size_t>(row) * columns;
      float* values = operand.values + static_cast<size_t>(row) * columns;
      if (norm) device.kernels.rms_norm(source, norm->weight.data(), norm->epsilon, columns, values);
      if (layout.quantized)
        device.kernels.quantize(norm ? values : source, columns / kBlockInputs, layout.zero, layout.groups,
                                operand.blocks + row, rows);
      else if (!norm)
        std::copy_n(source, columns, values);
    }
  });
  return operand;
}

bool share_operand(const Matrix& first, const Matrix& second) {
  const Layout a = layout_of(first.format()), b = layout_of(second.format());
  return a.quantized == b.quantized && a.zero == b.zero && a.groups == b.groups;
}

void multiply_panel(const Device& device, int thread, const Matrix& matrix, int panel, const Operand& input,
                    PanelSums& sums) {
  const PanelProduct product = device.kernels.product[static_cast<int>(matrix.format())];
  product(matrix.panel(panel, thread), matrix.type.codebook, input, sums.values);
}

int lanes_of(const Matrix& matrix, int panel) { return std::min(kPanelRows, matrix.rows - panel * kPanelRows); }

// Where a sweep's results go. `bias` and `residual` may be null.
struct Destination {
  float* out;
  const float* bias;
  const float* residual;
  size_t stride;

  void write(PanelSums& sums, int rows, int column, int lanes) const {
    for (int row = 0; row < rows; row++) {
      const size_t at = row * stride + column;
      float* values = sums.values + row * kPanelRows;
      if (bias) for (int i = 0; i < lanes; i++) values[i] += bias[column + i];
      if (residual) for (int i = 0; i < lanes; i++) values[i] += residual[at + i];
      // A copy of a known size needs no call.
      if (lanes == kPanelRows) std::memcpy(out + at, values, kPanelRows * sizeof(float));
      else std::copy_n(values, lanes, out + at);
    }
  }
};

// Multiplies matrices that share an operand in one job. Returns the column after their results.
int multiply(Device& device, const MatrixPtr* begin, const MatrixPtr* end, const Operand& input,
             const Destination& destination, int first_column) {
  int panels = 0, width = 0;
  for (const MatrixPtr* part = begin; part != end; part++) panels += (*part)->panels(), width += (*part)->rows;
  device.pool.run(panels, [&](int panel, int thread) {
    const MatrixPtr* part = begin;
    int column = first_column;
    for (; panel >= (*part)->panels(); part++) panel -= (*part)->panels(), column += (*part)->rows;
    PanelSums sums;
    multiply_panel(device, thread, **part, panel, input, sums);
    destination.write(sums, input.rows, column + panel * kPanelRows, lanes_of(**part, panel));
  });
  return first_column + width;
}

void require_matrix(const MatrixPtr& matrix, size_t columns) {
  require(matrix && matrix->complete(), "a matrix is not fully loaded");
  require(static_cast<size_t>(matrix->columns) == columns, "a matrix does not fit its input");
}

}  // namespace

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
    const MatrixPtr* last = parts_.data() + parts_.size();
    int column = 0;
    for (const MatrixPtr *begin = parts_.data(), *end; begin != last; begin = end) {
      end = std::find_if(begin, last, [&](const MatrixPtr& part) { return !share_operand(*part, **begin); });
      const Operand input = prepare(*device_, device_->operands[0], x.row(first), rows, norm_ ? &*norm_ : nullptr, **begin);
      column = multiply(*device_, begin, end, input, destination, column);
    }
  });
  return out;
}

GatedMlp::GatedMlp(std::shared_ptr<Device> device, Norm norm, MatrixPtr gate, MatrixPtr up, MatrixPtr down)
    : device_(std::move(device)), norm_(std::move(norm)), gate_(std::move(gate)), up_(std::move(up)), down_(std::move(down)) {
  require_matrix(gate_, norm_.weight.size());
  require_matrix(up_, norm_.weight.size());
  require_matrix(down_, gate_->rows);
  require(up_->rows == gate_->rows && down_->rows == gate_->columns, "the MLP's matrices do not fit each other");
}

Rows GatedMlp::apply(const Rows& x) const {
  require(x.width == gate_->columns, "the rows do not fit the MLP");
  Rows out(x.count, x.width);
  Device& device = *device_;
  const Layout down_layout = layout_of(down_->format());
  std::lock_guard<std::mutex> lock(device.mutex);
  for_each_sweep(x.count, [&](int first, int rows) {
    const Operand gate_input = prepare(device, device.operands[0], x.row(first), rows, &norm_, *gate_);
    const Operand up_input =
        share_operand(*gate_, *up_) ? gate_input : prepare(device, device.operands[1], x.row(first), rows, &norm_, *up_);
    const Operand hidden = reserve_operand(device.operands[2], rows, gate_->rows);
    // A panel's 32 outputs are one input block of `down`, so they are rounded while still in L1.
    device.pool.run(gate_->panels(), [&](int panel, int thread) {
      PanelSums gate, up;
      multiply_panel(device, thread, *gate_, panel, gate_input, gate);
      multiply_panel(device, thread, *up_, panel, up_input, up);
      device.kernels.silu_gate(gate.values, up.values, rows * kPanelRows);
      if (down_layout.quantized) {
        device.kernels.quantize(gate.values, rows, down_layout.zero, down_layout.groups, hidden.blocks + panel * rows, 1);
      } else {
        const Destination floats{hidden.values, nullptr, nullptr, static_cast<size_t>(hidden.columns)};
        floats.write(gate, rows, panel * kPanelRows, lanes_of(*gate_, panel));
      }
    });
    multiply(device, &down_, &down_ + 1, hidden, {out.row(first), nullptr, x.row(first), static_cast<size_t>(x.width)}, 0);
  });
  return out;
}

}  // namespace spec
