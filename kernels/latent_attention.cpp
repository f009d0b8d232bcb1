#include "latent_attention.h"

#include <algorithm>

namespace spec {
namespace {

// Queries that share one read of the cache.
constexpr int kMaxQueries = 3 * kStrip;

size_t page_size(const CacheLayer& cache) { return static_cast<size_t>(kPagePositions) * (cache.padded_size + kStrip); }

}  // namespace

// Some of one sequence's queries, which are numbered row by row.
struct LatentAttention::Job {
  const Batch::Sequence* sequence;
  const Rotations* rotations;
  int first, count;
  int seats;  // that any of them sees
  Query queries[kMaxQueries];
};

LatentAttention::LatentAttention(std::shared_ptr<Device> device, int layer, int heads, Norm latent_norm, Rope rope, float scale)
    : device_(std::move(device)), layer_(layer), heads_(heads), norm_(std::move(latent_norm)), rope_(std::move(rope)), scale_(scale) {
  require(layer >= 0 && heads > 0 && rank() > 0, "the attention's size is out of range");
  require(rope_.first_channel == rank() && rope_.fits(size()), "rope's channels must follow the latent");
}

std::vector<LatentAttention::Job> LatentAttention::plan(const Batch& batch) const {
  std::vector<Job> jobs;
  for (const Batch::Sequence& sequence : batch.sequences) {
    const int queries = sequence.rows * heads_, pieces = (queries + kMaxQueries - 1) / kMaxQueries;
    // With few pieces, each thread should get the same number of them.
    const int even = pieces == 1 ? 1 : static_cast<int>(round_up(pieces, device_->pool.size()));
    const int step = static_cast<int>(round_up((queries + even - 1) / even, kStrip));
    for (int first = 0; first < queries; first += step) {
      const int count = std::min(step, queries - first);
      jobs.push_back({&sequence, &batch.rotations(rope_), first, count, sequence.first_seat + (first + count - 1) / heads_ + 1, {}});
    }
  }
  return jobs;
}

void LatentAttention::store(const Rows& entries, const Batch& batch) const {
  const Rotations& rotations = batch.rotations(rope_);
  for (const Batch::Sequence& sequence : batch.sequences) {
    device_->pool.run(sequence.rows, [&](int i, int thread) {
      const int row = sequence.first_row + i;
      float* entry = device_->thread_scratch[thread].data();
      device_->kernels.rms_norm(entries.row(row), norm_.weight.data(), norm_.epsilon, rank(), entry);
      std::copy(entries.row(row) + rank(), entries.row(row + 1), entry + rank());
      rotations.apply(row, entry);
      sequence.cache->write(layer_, 0, sequence.first_seat + i, nullptr, entry, nullptr);
    });
  }
}

AttentionTask LatentAttention::start(const Rows& queries, const Batch& batch, Job& job, float* scratch) const {
  const CacheLayer& cache = job.sequence->cache->layer(layer_);
  const int size = cache.head_size, padded = cache.padded_size;
  float *page = scratch, *vectors = page + page_size(cache), *output = vectors + kMaxQueries * padded;
  std::fill(vectors + job.count / kStrip * kStrip * size, vectors + round_up(job.count, kStrip) * size, 0.0f);
  for (int i = 0; i < job.count; i++) {
    const int row = job.sequence->first_row + (job.first + i) / heads_;
    const Batch::Context& context = batch.contexts[row];
    job.queries[i] = {0, context.direct, static_cast<int>(context.tail.size()), context.tail.data()};
    std::copy_n(queries.row(row) + (job.first + i) % heads_ * size, size, page);
    job.rotations->apply(row, page);
    float* lane = vectors + i / kStrip * kStrip * size + i % kStrip;
    for (int d = 0; d < size; d++) lane[d * kStrip] = page[d] * scale_;
  }
  return {cache.pages.data(), 0, cache.keys, cache.values, size, padded, job.count, job.queries, vectors,
          output + kMaxQueries * padded, job.sequence->score_stride(), page, output};
}

// Blends the blocks of columns from `first` to `end`.
void LatentAttention::finish(const Job& job, const AttentionTask& task, int first, int end, Rows& out) const {
  if (first == end) return;
  first *= kBlockInputs, end *= kBlockInputs;
  device_->kernels.blend(task, first, end);
  float* heads = out.row(job.sequence->first_row) + static_cast<size_t>(job.first) * rank();
  for (int i = 0; i < job.count; i++)
    std::copy_n(task.output + i * task.padded_size + first, std::min(end, rank()) - first, heads + i * rank() + first);
}

// With fewer jobs than threads, each stage of a job is split by its outputs.
void LatentAttention::run_together(const Rows& queries, const Batch& batch, std::vector<Job>& jobs, Rows& out) const {
  Device& device = *device_;
  const int count = static_cast<int>(jobs.size()), pieces = (device.pool.size() + count - 1) / count;
  std::vector<AttentionTask> tasks(count);
  device.pool.run(count, [&](int job, int) { tasks[job] = start(queries, batch, jobs[job], device.thread_scratch[job].data()); });
  const auto stage = [&](const auto& size_of, const auto& work) {
    device.pool.run(count * pieces, [&](int index, int thread) {
      const Job& job = jobs[index / pieces];
      AttentionTask task = tasks[index / pieces];
      task.page = device.thread_scratch[thread].data();
      const int size = size_of(job), piece = index % pieces;
      work(job, task, size * piece / pieces, size * (piece + 1) / pieces);
    });
  };
  stage([](const Job& job) { return (job.seats + kPagePositions - 1) / kPagePositions; },
        [&](const Job& job, const AttentionTask& task, int first, int end) {
          device.kernels.score_latent(task, first * kPagePositions, std::min(job.seats, end * kPagePositions));
        });
  stage([](const Job& job) { return job.count; },
        [&](const Job&, const AttentionTask& task, int first, int end) { device.kernels.weigh(task, first, end); });
  stage([&](const Job&) { return (rank() + kBlockInputs - 1) / kBlockInputs; },
        [&](const Job& job, const AttentionTask& task, int first, int end) { finish(job, task, first, end, out); });
}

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
    // Rounded up, so that a growing context seldom reallocates.
    const size_t needed = page_size(cache) + kMaxQueries * round_up(2 * cache.padded_size + sequence.score_stride(), 1024);
    for (Buffer<float>& scratch : device.thread_scratch) scratch.reserve(needed);
  }
  store(entries, batch);

  Rows out(queries.count, heads_ * rank());
  std::vector<Job> jobs = plan(batch);
  if (static_cast<int>(jobs.size()) < device.pool.size()) {
    run_together(queries, batch, jobs, out);
    return out;
  }
  device.pool.run(static_cast<int>(jobs.size()), [&](int index, int thread) {
    Job& job = jobs[index];
    const AttentionTask task = start(queries, batch, job, device.thread_scratch[thread].data());
    device.kernels.score_latent(task, 0, job.seats);
    device.kernels.weigh(task, 0, job.count);
    finish(job, task, 0, (rank() + kBlockInputs - 1) / kBlockInputs, out);
  });
  return out;
}

}  // namespace spec
