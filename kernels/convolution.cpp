#include "convolution.h"

#include <algorithm>

namespace spec {

Convolution::Convolution(std::vector<float> base, int width, int group_size, int first_column)
    : base_(std::move(base)), width_(width), group_size_(group_size), first_column_(first_column) {
  require(width > 0 && group_size > 0 && first_column >= 0 && width % group_size == 0 && base_.size() % width == 0,
          "a convolution's sizes do not fit each other");
}

// A few rows of a few multiplications for each channel are not worth waking the threads.
Rows Convolution::apply(const Rows& x, const Rows& changes, const Batch& batch, const Rows* residual) const {
  const int filter_size = static_cast<int>(base_.size() / width_), groups = width_ / group_size_;
  require(x.width == width_ && static_cast<size_t>(x.count) == batch.contexts.size(), "the rows do not fit the convolution");
  require(changes.count == x.count && changes.width - first_column_ >= filter_size * groups, "the changes do not fit the rows");
  require(!residual || (residual->count == x.count && residual->width == width_), "the residual has another shape");
  Rows out(x.count, width_);
  for (const Batch::Sequence& sequence : batch.sequences) {
    for (int row = sequence.first_row; row < sequence.first_row + sequence.rows; row++) {
      float* sums = out.row(row);
      if (residual) std::copy_n(residual->row(row), width_, sums);
      else std::fill_n(sums, width_, 0.0f);
      for (int lag = 0; lag < filter_size && lag <= row - sequence.first_row; lag++) {
        const float *source = x.row(row - lag), *base = base_.data() + static_cast<size_t>(lag) * width_;
        for (int group = 0; group < groups; group++) {
          const float change = changes.row(row)[first_column_ + lag * groups + group];
          for (int i = group * group_size_; i < (group + 1) * group_size_; i++) sums[i] += (base[i] + change) * source[i];
        }
      }
    }
  }
  return out;
}

}  // namespace spec
