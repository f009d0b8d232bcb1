#include "latent_attention.h"

#include <algorithm>

#include "attention_jobs.h"

namespace spec {

LatentAttention::LatentAttention(std::shared_ptr<Device> device, int layer, int heads, Norm latent_norm, Rope rope, float scale)
    : device_(std::move(device)), layer_(layer), heads_(heads), norm_(std::move(latent_norm)), rope_(std::move(rope)), scale_(scale) {
  require(layer >= 0 && heads > 0 && rank() > 0, "the attention's size is out of range");
  require(rope_.first_channel == rank() && rope_.fits(size()), "rope's channels must follow the latent");
}

class LatentAttention::Pass final : public Heads {
 public:
  Pass(const LatentAttention& attention, const Rows& queries, const Rows& entries, const Batch& batch, Rows& out)
      : own_(attention), queries_(queries), entries_(entries), batch_(batch), rotations_(batch.rotations(attention.rope_)), out_(out) {
    layer = attention.layer_, count = attention.heads_, width = attention.rank();
  }

  void store(const Batch::Sequence& sequence, int, int index, float* entry) const override {
    const int row = sequence.first_row + index;
    own_.device_->kernels.rms_norm(entries_.row(row), own_.norm_.weight.data(), own_.norm_.epsilon, width, entry);
    std::copy(entries_.row(row) + width, entries_.row(row + 1), entry + width);
    rotations_.apply(row, entry);
    sequence.cache->write(layer, 0, sequence.first_seat + index, nullptr, entry);
  }

  Query query(const Batch::Sequence&, HeadOfRow which, float* vector) const override {
    const int size = own_.size();
    std::copy_n(queries_.row(which.row) + which.head * size, size, vector);
    rotations_.apply(which.row, vector);
    for (int d = 0; d < size; d++) vector[d] *= own_.scale_;
    const Batch::Context& context = batch_.contexts[which.row];
    return {0, context.direct, static_cast<int>(context.tail.size()), context.tail.data()};
  }

  void finish(HeadOfRow which, float* blended, float*) const override { std::copy_n(blended, width, out_.row(which.row) + which.head * width); }

 private:
  const LatentAttention& own_;
  const Rows &queries_, &entries_;
  const Batch& batch_;
  const Rotations& rotations_;
  Rows& out_;
};

Rows LatentAttention::apply(const Rows& queries, const Rows& entries, const Batch& batch) const {
  Device& device = *device_;
  require(queries.count > 0 && static_cast<size_t>(queries.count) == batch.contexts.size() && entries.count == queries.count,
          "the rows are not the batch's");
  require(entries.width == size() && queries.width == heads_ * size(), "the rows do not fit the heads");
  std::lock_guard<std::mutex> lock(device.mutex);
  for (const Batch::Sequence& sequence : batch.sequences) {
    const CacheLayer& cache = sequence.cache->layer(layer_);
    require(sequence.cache->device == device_ && cache.latent() && cache.heads == 1 && cache.head_size == size(),
            "the cache belongs to another model");
    sequence.cache->reserve(layer_, 0, sequence.first_seat + sequence.rows);
  }
  Rows out(queries.count, heads_ * rank());
  attend(device, batch, Pass(*this, queries, entries, batch, out));
  return out;
}

}  // namespace spec
