#include "product.h"

#include <array>

namespace spec {
namespace {

// Below this many values, preparing rows takes less time than handing them to other threads.
constexpr int kParallelValues = 8192;

}  // namespace

void require_matrix(const MatrixPtr& matrix, size_t columns) {
  require(matrix && matrix->complete(), "a matrix is not fully loaded");
  require(static_cast<size_t>(matrix->columns) == columns, "a matrix does not fit its input");
}

void require_mlp(const MatrixPtr& gate, const MatrixPtr& up, const MatrixPtr& down, size_t width) {
  require_matrix(gate, width);
  require_matrix(up, width);
  require_matrix(down, gate->rows);
  require(up->rows == gate->rows && down->rows == gate->columns, "the MLP's matrices do not fit each other");
}

bool share_operand(const Matrix& first, const Matrix& second) {
  const Layout a = layout_of(first.format()), b = layout_of(second.format());
  return a.quantized == b.quantized && a.zero == b.zero && a.groups == b.groups;
}

Operand reserve_operand(OperandStorage& storage, int rows, int columns) {
  const size_t size = static_cast<size_t>(rows) * columns;
  return {rows, columns, storage.values.reserve(size), storage.blocks.reserve(size / kBlockInputs)};
}

void set_row(const Device& device, const Operand& operand, int row, const float* values, const Matrix& matrix) {
  const Layout& layout = kLayouts[static_cast<int>(matrix.format())];
  float* own = operand.values + static_cast<size_t>(row) * operand.columns;
  if (layout.quantized)
    device.kernels.quantize(values, operand.columns / kBlockInputs, layout.zero, layout.groups, operand.blocks + row, operand.rows);
  else if (values != own)
    std::copy_n(values, operand.columns, own);
}

Operand prepare(Device& device, OperandStorage& storage, const float* x, int rows, const Norm* norm,
                const Matrix& matrix) {
  const int columns = matrix.columns;
  const Operand operand = reserve_operand(storage, rows, columns);
  // Four rows' blocks fill whole cache lines, so threads seldom write to the same one.
  const int step = rows * columns < kParallelValues ? rows : 4;
  device.pool.run((rows + step - 1) / step, [&](int task, int) {
    for (int row = task * step; row < std::min(rows, (task + 1) * step); row++) {
      const float* source = x + static_cast<size_t>(row) * columns;
      float* normed = operand.values + static_cast<size_t>(row) * columns;
      if (norm) device.kernels.rms_norm(source, norm->weight.data(), norm->epsilon, columns, normed);
      set_row(device, operand, row, norm ? normed : source, matrix);
    }
  });
  return operand;
}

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

// A panel's 32 outputs are one input block of `down`, so they are rounded while still in L1.
void gate_panel(const Device& device, int thread, const Matrix& gate, const Operand& gate_input, const Matrix& up,
                const Operand& up_input, int panel, const Matrix& down, const Operand& hidden, const Gating& gating) {
  const Layout& layout = kLayouts[static_cast<int>(down.format())];
  const int rows = hidden.rows;
  PanelSums gates, ups;
  multiply_panel(device, thread, gate, panel, gate_input, gates);
  multiply_panel(device, thread, up, panel, up_input, ups);
  add_bias(gating.gate_bias, gate, panel, rows, gates);
  add_bias(gating.up_bias, up, panel, rows, ups);
  const std::array activations{device.kernels.silu_gate, device.kernels.gelu_gate, device.kernels.clamped_gate};
  activations[static_cast<int>(gating.activation)](gates.values, ups.values, rows * kPanelRows);
  if (layout.quantized) {
    device.kernels.quantize(gates.values, rows, layout.zero, layout.groups, hidden.blocks + panel * rows, 1);
  } else {
    const Destination floats{hidden.values, nullptr, nullptr, static_cast<size_t>(hidden.columns)};
    floats.write(gates, rows, panel * kPanelRows, lanes_of(gate, panel));
  }
}

}  // namespace spec
