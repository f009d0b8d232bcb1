#include "draft_head.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "top_k.h"

namespace spec {
namespace {

constexpr int kRowsPerCopy = 8 * kPanelRows;

// A Q4_0 block is a float16 scale and 16 bytes, with codes i and i + 16 in one byte and a zero of 8.
void round_to_q4(const float* values, uint8_t* block) {
  float peak = 0;
  for (int i = 0; i < kBlockInputs; i++)
    if (std::fabs(values[i]) > std::fabs(peak) || std::isnan(values[i])) peak = values[i];
  const float step = peak / -8, inverse = step != 0 ? 1 / step : 0;
  const Half scale = to_half(step);
  std::memcpy(block, &scale, sizeof scale);
  // In this order, the comparisons also turn NaN into a code.
  const auto code = [&](int i) { return static_cast<int>(std::max(0.0f, std::min(15.0f, values[i] * inverse + 8.5f))); };
  for (int i = 0; i < kBlockInputs / 2; i++) block[2 + i] = static_cast<uint8_t>(code(i) | code(i + kBlockInputs / 2) << 4);
}

MatrixPtr rough_copy(const std::shared_ptr<Device>& device, const MatrixPtr& head) {
  require(head && head->complete(), "a matrix is not fully loaded");
  auto rough = std::make_shared<Matrix>(device, "Q4_0", head->rows, head->columns, std::make_shared<Grid>());
  const size_t row_bytes = rough->type.row_bytes(head->columns);
  std::vector<uint8_t> bytes(kRowsPerCopy * row_bytes);
  for (int first = 0; first < head->rows; first += kRowsPerCopy) {
    std::vector<int> indices(std::min(kRowsPerCopy, head->rows - first));
    std::iota(indices.begin(), indices.end(), first);
    const Rows exact = head->take(indices);
    {
      std::lock_guard<std::mutex> lock(device->mutex);
      device->pool.run(exact.count, [&](int row, int) {
        for (int block = 0; block < exact.width / kBlockInputs; block++)
          round_to_q4(exact.row(row) + block * kBlockInputs, &bytes[row * row_bytes + block * rough->type.block_bytes]);
      });
    }
    rough->append(bytes.data(), exact.count * row_bytes);
  }
  return rough;
}

}  // namespace

DraftHead::DraftHead(std::shared_ptr<Device> device, MatrixPtr head, Norm norm)
    : device_(std::move(device)), head_(std::move(head)), norm_(std::move(norm)),
      rough_(device_, {rough_copy(device_, head_)}, norm_, {}) {}

Rows DraftHead::apply(const Rows& x) const {
  Rows logits = rough_.apply(x, nullptr);
  std::lock_guard<std::mutex> lock(device_->mutex);
  device_->pool.run(x.count, [&](int row, int thread) {
    std::vector<float> normed(x.width), weights(x.width);
    device_->kernels.rms_norm(x.row(row), norm_.weight.data(), norm_.epsilon, x.width, normed.data());
    for (const int64_t token : top_k(logits.row(row), logits.width, kRescored)) {
      head_->read_row(static_cast<int>(token), thread, weights.data());
      logits.row(row)[token] = std::inner_product(normed.begin(), normed.end(), weights.begin(), 0.0f);
    }
  });
  return logits;
}

}  // namespace spec
