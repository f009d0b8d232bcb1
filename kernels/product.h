// The steps of a matrix product, which the fused operations share. The caller holds the device's mutex.
#pragma once

#include <algorithm>

#include "matrix.h"

namespace spec {

using MatrixPtr = std::shared_ptr<Matrix>;

// Rows multiplied in one sweep over the weights. Their sums must stay in L1 and their inputs in L2.
constexpr int kSweepRows = 64;

// Below this many values, a pass over rows takes less time than handing them to other threads.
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

inline int lanes_of(const Matrix& matrix, int panel) { return std::min(kPanelRows, matrix.rows - panel * kPanelRows); }

void require_matrix(const MatrixPtr& matrix, size_t columns);
void require_mlp(const MatrixPtr& gate, const MatrixPtr& up, const MatrixPtr& down, size_t width);
bool share_operand(const Matrix& first, const Matrix& second);

// Whether the matrix unit takes this product.
inline bool uses_unit(const Device& device, const Matrix& matrix, int rows) {
  return device.matrix_unit && rows >= kUnitRows && layout_of(matrix.format()).quantized;
}

// Room for `rows` of the matrix's inputs. A thread may ask for no more than was reserved before its job.
Operand reserve_operand(const Device& device, OperandStorage& storage, int rows, const Matrix& matrix);
void reserve_thread_operands(Device& device, int columns);
// Puts one row in the form that the matrix needs.
void set_row(const Device& device, const Operand& operand, int row, const float* values, const Matrix& matrix);
// The same for all the rows of norm(x), in one job. Returns each matrix's operand.
std::vector<Operand> prepare(Device& device, const float* x, int rows, const Norm* norm, const std::vector<MatrixPtr>& matrices);

// Multiplies each matrix by its operand in one job, and puts the results side by side.
void multiply(Device& device, const std::vector<MatrixPtr>& matrices, const Operand* inputs, const Destination& destination);

enum class Activation { Silu, Gelu, Clamped };

// The biases, if there are any, are those of the whole matrices.
struct Gating {
  Activation activation = Activation::Silu;
  const float *gate_bias = nullptr, *up_bias = nullptr;
};

// Adds a panel's part of a bias to each row's sums.
inline void add_bias(const float* bias, const Matrix& matrix, int panel, int rows, PanelSums& sums) {
  const int lanes = lanes_of(matrix, panel);
  for (int row = 0; bias && row < rows; row++)
    for (int lane = 0; lane < lanes; lane++) sums.values[row * kPanelRows + lane] += bias[panel * kPanelRows + lane];
}

// One panel of activation(gate) * up, into the operand of `down`.
void gate_panel(const Device& device, int thread, const Matrix& gate, const Operand& gate_input, const Matrix& up,
                const Operand& up_input, int panel, const Matrix& down, const Operand& hidden, const Gating& gating);

}  // namespace spec
