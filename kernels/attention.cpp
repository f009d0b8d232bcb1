#include "attention.h"

#include <algorithm>
#include <cmath>

#include "attention_jobs.h"

namespace spec {

Attention::Attention(std::shared_ptr<Device> device, int layer, AttentionSpec spec)
    : device_(std::move(device)), layer_(layer), spec_(std::move(spec)) {
  require(spec_.window >= 0 && spec_.soft_cap >= 0, "a window or a cap is out of range");
  require(layer >= 0 && spec_.head_size > 0 && spec_.kv_heads > 0 && spec_.heads > 0 && spec_.heads % spec_.kv_heads == 0, "the head counts do not fit");
  require(spec_.rope.fits(spec_.head_size), "a rope does not fit its head");
  require(spec_.sinks.empty() || spec_.sinks.size() == static_cast<size_t>(spec_.heads), "each head needs a sink");
  const auto fits = [&](const std::optional<Norm>& norm, int heads) {
    return !norm || norm->weight.size() == static_cast<size_t>(heads) * spec_.head_size;
  };
  const bool spanning = spec_.norms_span_heads;
  require(fits(spec_.query_norm, spanning ? spec_.heads : 1) && fits(spec_.key_norm, spanning ? spec_.kv_heads : 1) &&
              fits(spec_.value_norm, 1), "a norm does not fit its head");
  require(!spanning || (spec_.query_norm && spec_.key_norm && !spec_.gated && !spec_.reads_only), "these norms cannot span heads");
  require(!spec_.text_only || spec_.reads_only, "attention that sees only the text must store nothing");
  require(spec_.growth_period > 0, "a period is out of range");
}

Rows Attention::with_spanning_norms(const Rows& qkv) const {
  Rows out(qkv.count, qkv.width);
  device_->pool.run(qkv.count, [&](int row, int) {
    int column = 0;
    for (const Norm* norm : {&*spec_.query_norm, &*spec_.key_norm}) {
      const int size = static_cast<int>(norm->weight.size());
      device_->kernels.rms_norm(qkv.row(row) + column, norm->weight.data(), norm->epsilon, size, out.row(row) + column);
      column += size;
    }
    std::copy_n(qkv.row(row) + column, qkv.width - column, out.row(row) + column);
  });
  return out;
}

// Keys and values are the last heads of a row.
class Attention::Pass final : public Heads {
 public:
  Pass(const Attention& attention, const Rows& rows, const Batch& batch, Rows* out)
      : spec_(attention.spec_), kernels_(attention.device_->kernels), rows_(rows), batch_(batch), rotations_(batch.rotations(spec_.rope)), out_(out) {
    layer = attention.layer_, count = spec_.heads, width = spec_.head_size, window = spec_.window, soft_cap = spec_.soft_cap;
    sinks = spec_.sinks.empty() ? nullptr : spec_.sinks.data(), stores = !spec_.reads_only;
  }

  void store(const Batch::Sequence& sequence, int kv_head, int index, float* scratch) const override {
    const int row = sequence.first_row + index;
    const float* key = rows_.row(row) + rows_.width - (2 * spec_.kv_heads - kv_head) * width;
    position(key, spec_.key_norm, row, scratch);
    const float* value = key + spec_.kv_heads * width;
    if (const auto& norm = spec_.value_norm) {
      kernels_.rms_norm(value, norm->weight.data(), norm->epsilon, width, scratch + width);
      value = scratch + width;
    }
    sequence.cache->write(layer, kv_head, sequence.first_seat + index, scratch, value);
  }

  Query query(const Batch::Sequence& sequence, HeadOfRow which, float* vector) const override {
    const Batch::Context& context = batch_.contexts[which.row];
    position(query_of(which), spec_.query_norm, which.row, vector);
    const float scale = spec_.scale.value_or(1.0f / std::sqrt(static_cast<float>(width)));
    const int periods = spec_.query_growth ? (context.length() - 1) / spec_.growth_period : 0;
    const float gain = periods ? scale * (1 + spec_.query_growth * std::log1p(static_cast<float>(periods))) : scale;
    for (int d = 0; d < width; d++) vector[d] *= gain;
    const int first = window ? std::max(0, context.length() - window) : 0;
    if (spec_.text_only) return {first, sequence.committed, 0, nullptr};
    return {first, spec_.sees_later ? sequence.first_seat + sequence.rows : context.direct, static_cast<int>(context.tail.size()), context.tail.data()};
  }

  void finish(HeadOfRow which, float* blended, float* scratch) const override {
    if (spec_.gated) {
      const int padded = static_cast<int>(round_up(width, kBlockInputs));
      std::fill(std::copy_n(query_of(which) + width, width, scratch), scratch + padded, 0.0f);
      kernels_.sigmoid_gate(blended, scratch, padded);
    }
    std::copy_n(blended, width, out_->row(which.row) + which.head * width);
  }

 private:
  const float* query_of(HeadOfRow which) const { return rows_.row(which.row) + which.head * width * (spec_.gated ? 2 : 1); }

  void position(const float* head, const std::optional<Norm>& norm, int row, float* out) const {
    if (norm && !spec_.norms_span_heads) kernels_.rms_norm(head, norm->weight.data(), norm->epsilon, width, out);
    else std::copy_n(head, width, out);
    rotations_.apply(row, out);
  }

  const AttentionSpec& spec_;
  const KernelTable& kernels_;
  const Rows& rows_;
  const Batch& batch_;
  const Rotations& rotations_;
  Rows* out_;
};

void Attention::reserve(const Rows& rows, int heads, const Batch& batch) const {
  require(rows.count > 0 && static_cast<size_t>(rows.count) == batch.contexts.size(), "the rows are not the batch's");
  require(rows.width == heads * spec_.head_size, "the rows do not fit the heads");
  if (spec_.sees_later)
    for (const Batch::Context& context : batch.contexts) require(context.tail.empty(), "rows that see later ones must be a chain");
  for (const Batch::Sequence& sequence : batch.sequences) {
    const CacheLayer& cache = sequence.cache->layer(layer_);
    require(sequence.cache->device == device_ && cache.heads == spec_.kv_heads && cache.head_size == spec_.head_size && !cache.latent(),
            "the cache belongs to another model");
    for (int row = 0; spec_.text_only && row < sequence.rows; row++)
      require(sequence.committed > (spec_.window ? std::max(0, batch.contexts[sequence.first_row + row].length() - spec_.window) : 0),
              "a row would see nothing");
    const int earliest = spec_.window ? std::max(0, sequence.committed + 1 - spec_.window) : 0;
    sequence.cache->reserve(layer_, earliest, sequence.first_seat + sequence.rows);
  }
}

void Attention::inject(const Rows& keys_and_values, const Batch& batch) const {
  std::lock_guard<std::mutex> lock(device_->mutex);
  require(!spec_.norms_span_heads && !spec_.reads_only, "this attention takes no keys from elsewhere");
  reserve(keys_and_values, 2 * spec_.kv_heads, batch);
  store_rows(*device_, batch, Pass(*this, keys_and_values, batch, nullptr));
}

Rows Attention::apply(const Rows& given, const Batch& batch) const {
  Device& device = *device_;
  std::lock_guard<std::mutex> lock(device.mutex);
  const bool stores = !spec_.reads_only;
  reserve(given, spec_.heads * (spec_.gated ? 2 : 1) + (stores ? 2 * spec_.kv_heads : 0), batch);
  const std::optional<Rows> normed = spec_.norms_span_heads ? std::optional(with_spanning_norms(given)) : std::nullopt;
  const Rows& qkv = normed ? *normed : given;

  Rows out(qkv.count, spec_.heads * spec_.head_size);
  attend(device, batch, Pass(*this, qkv, batch, &out));
  return out;
}

}  // namespace spec
