#include "product.h"

#include <array>

namespace spec {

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
  const Layout &a = kLayouts[static_cast<int>(first.format())], &b = kLayouts[static_cast<int>(second.format())];
  return a.quantized == b.quantized && a.zero == b.zero && a.groups == b.groups;
}

Operand reserve_operand(const Device& device, OperandStorage& storage, int rows, const Matrix& matrix) {
  const size_t size = static_cast<size_t>(rows) * matrix.columns, blocks = size / kBlockInputs;
  return {rows, matrix.columns, storage.values.reserve(size), storage.blocks.reserve(blocks),
          uses_unit(device, matrix, rows) ? storage.bfloats.reserve(blocks + kUnitRows) : nullptr};
}

void reserve_thread_operands(Device& device, int columns) {
  const size_t size = static_cast<size_t>(kSweepRows) * columns;
  for (OperandStorage& storage : device.thread_operands) {
    storage.values.reserve(size), storage.blocks.reserve(size / kBlockInputs);
    if (device.matrix_unit) storage.bfloats.reserve(size / kBlockInputs + kUnitRows);
  }
}

void set_row(const Device& device, const Operand& operand, int row, const float* values, const Matrix& matrix) {
  const Layout& layout = kLayouts[static_cast<int>(matrix.format())];
  const int blocks = operand.columns / kBlockInputs;
  float* own = operand.values + static_cast<size_t>(row) * operand.columns;
  if (operand.bfloats) device.matrix_unit->to_bfloats(values, blocks, operand.bfloats + row, operand.rows);
  else if (layout.quantized) device.kernels.quantize(values, blocks, layout.zero, layout.groups, operand.blocks + row, operand.rows);
  else if (values != own) std::copy_n(values, operand.columns, own);
}

std::vector<Operand> prepare(Device& device, const float* x, int rows, const Norm* norm, const std::vector<MatrixPtr>& matrices) {
  const int columns = matrices[0]->columns;
  std::vector<Operand> operands;
  operands.reserve(matrices.size());
  std::vector<size_t> distinct;  // the first matrix that needs each form
  for (const MatrixPtr& matrix : matrices) {
    const auto same = std::find_if(distinct.begin(), distinct.end(), [&](size_t other) { return share_operand(*matrices[other], *matrix); });
    if (same != distinct.end()) {
      operands.push_back(operands[*same]);
      continue;
    }
    if (device.inputs.size() == distinct.size()) device.inputs.emplace_back();
    operands.push_back(reserve_operand(device, device.inputs[distinct.size()], rows, *matrix));
    distinct.push_back(operands.size() - 1);
  }
  // Four rows' blocks fill whole cache lines, so threads seldom write to the same one.
  const int step = rows * columns < kParallelValues ? rows : rows < 4 * device.pool.size() && device.pool.size() > 4 ? 1 : 4;
  device.pool.run((rows + step - 1) / step, [&](int task, int) {
    for (int row = task * step; row < std::min(rows, (task + 1) * step); row++) {
      const float* source = x + static_cast<size_t>(row) * columns;
      float* normed = operands[0].values + static_cast<size_t>(row) * columns;
      if (norm) device.kernels.rms_norm(source, norm->weight.data(), norm->epsilon, columns, normed);
      for (const size_t index : distinct) set_row(device, operands[index], row, norm ? normed : source, *matrices[index]);
    }
  });
  return operands;
}

void multiply(Device& device, const std::vector<MatrixPtr>& matrices, const Operand* inputs, const Destination& destination) {
  int each = 0;
  for (const MatrixPtr& matrix : matrices) each += matrix->longest_slice();
  // Each step through the caller's memory is a wait for the other threads, so they get copies.
  device.pool.run_by_node(each, [matrices = matrices.data(), inputs, destination](int node, int task, int thread) {
    int index = 0, column = 0;
    for (; task >= matrices[index]->longest_slice(); index++) task -= matrices[index]->longest_slice(), column += matrices[index]->rows;
    const Matrix& matrix = *matrices[index];
    const int panel = matrix.slice_start(node) + task;
    if (panel >= matrix.slice_start(node + 1)) return;
    PanelSums sums;
    matrix.multiply(panel, thread, inputs[index], sums.values);
    destination.write(sums, inputs[index].rows, column + panel * kPanelRows, lanes_of(matrix, panel));
  });
}

// A panel's 32 outputs are one input block of `down`, so they are rounded while still in L1.
void gate_panel(const Device& device, int thread, const Matrix& gate, const Operand& gate_input, const Matrix& up,
                const Operand& up_input, int panel, const Matrix& down, const Operand& hidden, const Gating& gating) {
  const Layout& layout = kLayouts[static_cast<int>(down.format())];
  const int rows = hidden.rows;
  PanelSums gates, ups;
  gate.multiply(panel, thread, gate_input, gates.values);
  up.multiply(panel, thread, up_input, ups.values);
  add_bias(gating.gate_bias, gate, panel, rows, gates);
  add_bias(gating.up_bias, up, panel, rows, ups);
  const std::array activations{device.kernels.silu_gate, device.kernels.gelu_gate, device.kernels.clamped_gate};
  activations[static_cast<int>(gating.activation)](gates.values, ups.values, rows * kPanelRows);
  if (hidden.bfloats) {
    device.matrix_unit->to_bfloats(gates.values, rows, hidden.bfloats + panel * rows, 1);
  } else if (layout.quantized) {
    device.kernels.quantize(gates.values, rows, layout.zero, layout.groups, hidden.blocks + panel * rows, 1);
  } else {
    const Destination floats{hidden.values, nullptr, nullptr, static_cast<size_t>(hidden.columns)};
    floats.write(gates, rows, panel * kPanelRows, lanes_of(gate, panel));
  }
}

}  // namespace spec
