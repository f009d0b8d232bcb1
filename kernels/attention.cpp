#include "attention.h"

#include <algorithm>
#include <climits>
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

void Attention::position_head(const float* head, const std::optional<Norm>& norm, const Rotations& rotations, int row,
                              float* out) const {
  if (norm && !spec_.norms_span_heads) device_->kernels.rms_norm(head, norm->weight.data(), norm->epsilon, spec_.head_size, out);
  else std::copy_n(head, spec_.head_size, out);
  rotations.apply(row, out);
}

// Keys and values are the last heads of a row.
void Attention::store(const Rows& rows, const Rotations& rotations, const Batch::Sequence& sequence, int kv_head,
                      float* scratch) const {
  for (int i = 0; i < sequence.rows; i++) {
    const int row = sequence.first_row + i;
    const float* source = rows.row(row) + rows.width - (2 * spec_.kv_heads - kv_head) * spec_.head_size;
    position_head(source, spec_.key_norm, rotations, row, scratch);
    const float* value = source + spec_.kv_heads * spec_.head_size;
    if (const auto& norm = spec_.value_norm) {
      device_->kernels.rms_norm(value, norm->weight.data(), norm->epsilon, spec_.head_size, scratch + spec_.head_size);
      value = scratch + spec_.head_size;
    }
    sequence.cache->write(layer_, kv_head, sequence.first_seat + i, scratch, value,
                          reinterpret_cast<uint8_t*>(scratch + 2 * spec_.head_size));
  }
}

void Attention::attend(const Rows& qkv, const Batch& batch, const Rotations& rotations, const Job& job, float* scratch,
                       Rows& out) const {
  const CacheLayer& cache = job.sequence->cache->layer(layer_);
  const int size = spec_.head_size, group = spec_.heads / spec_.kv_heads, padded = cache.padded_size;
  const auto row_of = [&](int i) { return job.sequence->first_row + (job.first + i) / group; };
  const auto head_of = [&](int i) { return job.kv_head * group + (job.first + i) % group; };
  const auto query_of = [&](int i) { return qkv.row(row_of(i)) + head_of(i) * size * (spec_.gated ? 2 : 1); };
  float *page = scratch, *vectors = page + kPagePositions * padded;
  float *output = vectors + job.count * padded, *scores = output + job.count * padded;
  const float scale = spec_.scale.value_or(1.0f / std::sqrt(static_cast<float>(size)));

  Query queries[kMaxQueries];
  int earliest = INT_MAX;
  for (int i = 0; i < job.count; i++) {
    const Batch::Context& context = batch.contexts[row_of(i)];
    const int first = spec_.window ? std::max(0, context.length() - spec_.window) : 0;
    const int own_direct = spec_.sees_later ? job.sequence->first_seat + job.sequence->rows : context.direct;
    const int direct = spec_.text_only ? job.sequence->committed : own_direct;
    const int tail = spec_.text_only ? 0 : static_cast<int>(context.tail.size());
    const float* sink = spec_.sinks.empty() ? nullptr : &spec_.sinks[head_of(i)];
    queries[i] = {first, direct, tail, context.tail.data(), sink};
    earliest = std::min({earliest, first, direct});
    float* vector = vectors + i * padded;
    position_head(query_of(i), spec_.query_norm, rotations, row_of(i), vector);
    const int periods = spec_.query_growth ? (context.length() - 1) / spec_.growth_period : 0;
    const float gain = periods ? scale * (1 + spec_.query_growth * std::log1p(static_cast<float>(periods))) : scale;
    for (int d = 0; d < size; d++) vector[d] *= gain;
  }
  // Pages that lie before every window are left out.
  const int first_seat = earliest / kPagePositions * kPagePositions;
  device_->kernels.attend({cache.pages.data(), cache.head_offset(job.kv_head), cache.keys, cache.values, size, padded, job.count,
                           queries, vectors, scores, job.sequence->score_stride(), page, output, first_seat, spec_.soft_cap});
  for (int i = 0; i < job.count; i++) {
    if (spec_.gated) {
      std::fill(std::copy_n(query_of(i) + spec_.head_size, spec_.head_size, vectors), vectors + padded, 0.0f);
      device_->kernels.sigmoid_gate(output + i * padded, vectors, padded);
    }
    std::copy_n(output + i * padded, spec_.head_size, out.row(row_of(i)) + head_of(i) * size);
  }
}

std::vector<Attention::Job> Attention::plan(const Batch& batch) const {
  // With few key/value heads, their queries are split further so that every thread has work.
  const int units = spec_.kv_heads * static_cast<int>(batch.sequences.size());
  const int least_pieces = (device_->pool.size() + units - 1) / units;
  std::vector<Job> jobs;
  for (int kv_head = 0; kv_head < spec_.kv_heads; kv_head++) {
    for (const Batch::Sequence& sequence : batch.sequences) {
      const int queries = sequence.rows * (spec_.heads / spec_.kv_heads);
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
  require(rows.width == heads * spec_.head_size, "the rows do not fit the heads");
  if (spec_.sees_later)
    for (const Batch::Context& context : batch.contexts) require(context.tail.empty(), "rows that see later ones must be a chain");
  size_t scratch_size = 0;
  for (const Batch::Sequence& sequence : batch.sequences) {
    const CacheLayer& cache = sequence.cache->layer(layer_);
    require(sequence.cache->device == device_ && cache.heads == spec_.kv_heads && cache.head_size == spec_.head_size && !cache.latent(),
            "the cache belongs to another model");
    for (int row = 0; spec_.text_only && row < sequence.rows; row++)
      require(sequence.committed > (spec_.window ? std::max(0, batch.contexts[sequence.first_row + row].length() - spec_.window) : 0),
              "a row would see nothing");
    const int earliest = spec_.window ? std::max(0, sequence.committed + 1 - spec_.window) : 0;
    sequence.cache->reserve(layer_, earliest, sequence.first_seat + sequence.rows);
    // Rounded up, so that a growing context seldom reallocates.
    scratch_size = std::max(scratch_size, kMaxQueries * round_up(4 * cache.padded_size + sequence.score_stride(), 1024));
  }
  for (Buffer<float>& scratch : device_->thread_scratch) scratch.reserve(scratch_size);
}

void Attention::store_all(const Rows& rows, const Batch& batch) const {
  const int sequences = static_cast<int>(batch.sequences.size());
  const Rotations& rotations = batch.rotations(spec_.rope);
  device_->pool.run(spec_.kv_heads * sequences, [&](int task, int thread) {
    store(rows, rotations, batch.sequences[task % sequences], task / sequences, device_->thread_scratch[thread].data());
  });
}

void Attention::inject(const Rows& keys_and_values, const Batch& batch) const {
  std::lock_guard<std::mutex> lock(device_->mutex);
  require(!spec_.norms_span_heads && !spec_.reads_only, "this attention takes no keys from elsewhere");
  reserve(keys_and_values, 2 * spec_.kv_heads, batch);
  store_all(keys_and_values, batch);
}

Rows Attention::apply(const Rows& given, const Batch& batch) const {
  Device& device = *device_;
  std::lock_guard<std::mutex> lock(device.mutex);
  const bool stores = !spec_.reads_only;
  reserve(given, spec_.heads * (spec_.gated ? 2 : 1) + (stores ? 2 * spec_.kv_heads : 0), batch);
  const std::optional<Rows> normed = spec_.norms_span_heads ? std::optional(with_spanning_norms(given)) : std::nullopt;
  const Rows& qkv = normed ? *normed : given;

  Rows out(qkv.count, spec_.heads * spec_.head_size);
  const std::vector<Job> jobs = plan(batch);
  const Rotations& rotations = batch.rotations(spec_.rope);
  // A job that is alone on its head stores that head's rows itself, which saves a barrier.
  const bool alone = jobs.size() == spec_.kv_heads * batch.sequences.size();
  if (stores && !alone) store_all(qkv, batch);
  device.pool.run(static_cast<int>(jobs.size()), [&](int task, int thread) {
    float* scratch = device.thread_scratch[thread].data();
    if (stores && alone) store(qkv, rotations, *jobs[task].sequence, jobs[task].kv_head, scratch);
    attend(qkv, batch, rotations, jobs[task], scratch, out);
  });
  return out;
}

}  // namespace spec
