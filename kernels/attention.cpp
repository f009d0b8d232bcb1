#include "attention.h"

#include <algorithm>
#include <cmath>

namespace spec {
namespace {

// Queries that share one read of the cache.
constexpr int kMaxQueries = 36;

}  // namespace

// Some of the queries of one sequence and key/value head, which are numbered row by row.
struct Attention::Job {
  const Batch::Sequence* sequence;
  int kv_head, first, count;
};

Attention::Attention(std::shared_ptr<Device> device, int layer, int heads, int kv_heads, int head_size,
                     bool adjacent_pairs, std::optional<Norm> query_norm, std::optional<Norm> key_norm, Mask mask,
                     bool gated)
    : device_(std::move(device)), layer_(layer), heads_(heads), kv_heads_(kv_heads), head_size_(head_size),
      adjacent_pairs_(adjacent_pairs), query_norm_(std::move(query_norm)), key_norm_(std::move(key_norm)), mask_(mask),
      gated_(gated) {
  require(mask.window >= 0, "a window is out of range");
  require(layer >= 0 && head_size > 0 && kv_heads > 0 && heads > 0 && heads % kv_heads == 0, "the head counts do not fit");
  for (const auto& norm : {query_norm_, key_norm_})
    require(!norm || norm->weight.size() == static_cast<size_t>(head_size), "a norm does not fit its head");
}

void Attention::position_head(const float* head, const std::optional<Norm>& norm, const Batch& batch, int row,
                              float* out) const {
  if (norm) device_->kernels.rms_norm(head, norm->weight.data(), norm->epsilon, head_size_, out);
  else std::copy_n(head, head_size_, out);
  batch.rotation(row).apply(out, adjacent_pairs_);
}

// Keys and values are the last heads of a row.
void Attention::store(const Rows& rows, const Batch& batch, const Batch::Sequence& sequence, int kv_head,
                      float* scratch) const {
  for (int i = 0; i < sequence.rows; i++) {
    const int row = sequence.first_row + i;
    const float* source = rows.row(row) + rows.width - (2 * kv_heads_ - kv_head) * head_size_;
    position_head(source, key_norm_, batch, row, scratch);
    sequence.cache->write(layer_, kv_head, sequence.first_slot + i, scratch, source + kv_heads_ * head_size_,
                          reinterpret_cast<uint8_t*>(scratch + head_size_));
  }
}

void Attention::attend(const Rows& qkv, const Batch& batch, const Job& job, float* scratch, Rows& out) const {
  const KvCache& cache = *job.sequence->cache;
  const int group = heads_ / kv_heads_, padded = cache.padded_size;
  const auto row_of = [&](int i) { return job.sequence->first_row + (job.first + i) / group; };
  const auto column_of = [&](int i) { return (job.kv_head * group + (job.first + i) % group) * head_size_; };
  const auto query_of = [&](int i) { return qkv.row(row_of(i)) + column_of(i) * (gated_ ? 2 : 1); };
  float *page = scratch, *vectors = page + kPagePositions * padded;
  float *output = vectors + job.count * padded, *scores = output + job.count * padded;
  const float scale = 1.0f / std::sqrt(static_cast<float>(head_size_));

  const auto first_seen = [&](int i) { return mask_.window ? std::max(0, batch.contexts[row_of(i)].direct - mask_.window) : 0; };
  // Pages that lie before every window are left out.
  const int first_page = first_seen(0) / kPagePositions, skipped = first_page * kPagePositions;

  Query queries[kMaxQueries];
  for (int i = 0; i < job.count; i++) {
    const Batch::Context& context = batch.contexts[row_of(i)];
    const int direct = mask_.sees_later ? job.sequence->first_slot + job.sequence->rows : context.direct;
    queries[i] = {first_seen(i) - skipped, direct - skipped, static_cast<int>(context.tail.size()), context.tail.data()};
    float* vector = vectors + i * padded;
    position_head(query_of(i), query_norm_, batch, row_of(i), vector);
    for (int d = 0; d < head_size_; d++) vector[d] *= scale;
  }
  device_->kernels.attend({cache.pages(layer_) + first_page, cache.head_offset(job.kv_head), cache.keys, cache.values,
                           head_size_, padded, job.count, queries, vectors, scores, job.sequence->score_stride(), page, output});
  for (int i = 0; i < job.count; i++) {
    if (gated_) {
      std::fill(std::copy_n(query_of(i) + head_size_, head_size_, vectors), vectors + padded, 0.0f);
      device_->kernels.sigmoid_gate(output + i * padded, vectors, padded);
    }
    std::copy_n(output + i * padded, head_size_, out.row(row_of(i)) + column_of(i));
  }
}

std::vector<Attention::Job> Attention::plan(const Batch& batch) const {
  // With few key/value heads, their queries are split further so that every thread has work.
  const int units = kv_heads_ * static_cast<int>(batch.sequences.size());
  const int least_pieces = (device_->pool.size() + units - 1) / units;
  std::vector<Job> jobs;
  for (int kv_head = 0; kv_head < kv_heads_; kv_head++) {
    for (const Batch::Sequence& sequence : batch.sequences) {
      const int queries = sequence.rows * (heads_ / kv_heads_);
      const int pieces = std::max(least_pieces, (queries + kMaxQueries - 1) / kMaxQueries);
      const int step = (queries + pieces - 1) / pieces;
      for (int first = 0; first < queries; first += step)
        jobs.push_back({&sequence, kv_head, first, std::min(step, queries - first)});
    }
  }
  return jobs;
}

void Attention::reserve(const Rows& rows, int heads, const Batch& batch) const {
  require(rows.count > 0 && static_cast<size_t>(rows.count) == batch.contexts.size(), "the rows are not the batch's");
  require(rows.width == heads * head_size_ && 2 * batch.pairs <= head_size_, "the rows do not fit the heads");
  if (mask_.window || mask_.sees_later)
    for (const Batch::Context& context : batch.contexts) require(context.tail.empty(), "this mask needs a chain");
  size_t scratch_size = 0;
  for (const Batch::Sequence& sequence : batch.sequences) {
    KvCache& cache = *sequence.cache;
    require(cache.device == device_ && layer_ < cache.layers && cache.heads == kv_heads_ && cache.head_size == head_size_ &&
                !cache.latent(),
            "the cache belongs to another model");
    cache.reserve(sequence.first_slot + sequence.rows);
    // Rounded up, so that a growing context seldom reallocates.
    scratch_size = std::max(scratch_size, kMaxQueries * round_up(4 * cache.padded_size + sequence.score_stride(), 1024));
  }
  for (Buffer<float>& scratch : device_->thread_scratch) scratch.reserve(scratch_size);
}

void Attention::store_all(const Rows& rows, const Batch& batch) const {
  const int sequences = static_cast<int>(batch.sequences.size());
  device_->pool.run(kv_heads_ * sequences, [&](int task, int thread) {
    store(rows, batch, batch.sequences[task % sequences], task / sequences, device_->thread_scratch[thread].data());
  });
}

void Attention::inject(const Rows& keys_and_values, const Batch& batch) const {
  std::lock_guard<std::mutex> lock(device_->mutex);
  reserve(keys_and_values, 2 * kv_heads_, batch);
  store_all(keys_and_values, batch);
}

Rows Attention::apply(const Rows& qkv, const Batch& batch) const {
  Device& device = *device_;
  std::lock_guard<std::mutex> lock(device.mutex);
  reserve(qkv, heads_ * (gated_ ? 2 : 1) + 2 * kv_heads_, batch);

  Rows out(qkv.count, heads_ * head_size_);
  const std::vector<Job> jobs = plan(batch);
  // A job that is alone on its head stores that head's rows itself, which saves a barrier.
  const bool alone = jobs.size() == kv_heads_ * batch.sequences.size();
  if (!alone) store_all(qkv, batch);
  device.pool.run(static_cast<int>(jobs.size()), [&](int task, int thread) {
    float* scratch = device.thread_scratch[thread].data();
    if (alone) store(qkv, batch, *jobs[task].sequence, jobs[task].kv_head, scratch);
    attend(qkv, batch, jobs[task], scratch, out);
  });
  return out;
}

}  // namespace spec
