#include "attention_jobs.h"

#include <algorithm>

namespace spec {
namespace {

// Queries that share one read of the cache, and the fewest that are worth a read of their own.
constexpr int kMostQueries = 64, kLeastQueries = 4;
// With this many, a slow thread holds the others up for little.
constexpr int kTasksPerThread = 8;
constexpr size_t kMostPartialFloats = size_t{16} << 20;
constexpr int kStoredTogether = kStrip;  // rows, whose keys share cache lines
constexpr float kLog2E = 1.44269504f;

int pieces_of(int total, int size) { return (total + size - 1) / size; }

// Some of the queries of one sequence and key/value head, which are numbered row by row.
struct Job {
  const Batch::Sequence* sequence;
  int kv_head, first, count;
  int first_chunk, chunks;
  size_t partials = 0;  // where its chunks' results wait, if it is split: [chunk][query][result]
};

// Some of a job's chunks.
struct Piece {
  const Job* job;
  int first, end;
};

class Run {
 public:
  Run(Device& device, const Batch& batch, const Heads& heads)
      : device_(device), batch_(batch), heads_(heads), shape_(batch.sequences[0].cache->layer(heads.layer)),
        group_(heads.count / shape_.heads), size_(shape_.padded_size), width_(static_cast<int>(round_up(heads.width, kBlockInputs))),
        result_(width_ + kSoftmaxFloats) {
    int reach = 0;  // how far a seat can lie past its position
    for (const Batch::Context& context : batch.contexts)
      if (!context.tail.empty()) reach = std::max(reach, context.tail.back() - context.direct);
    // The extra line keeps the queries' scores out of each other's cache sets.
    stride_ = kChunkPositions + static_cast<int>(round_up(reach, kPagePositions)) + kStrip;
    for (Buffer<float>& scratch : device.thread_scratch) scratch.reserve(carve(nullptr).floats);
  }

  void attend() const {
    const int threads = device_.pool.size(), wanted = threads > 1 ? kTasksPerThread * threads : 1;
    std::vector<Job> jobs = plan(1);
    size_t floats = 0;
    int chunks = 0;
    for (Job& job : jobs) job.partials = floats, floats += static_cast<size_t>(job.chunks) * job.count * result_, chunks += job.chunks;
    const int count = static_cast<int>(jobs.size());
    if (count < wanted && chunks >= 2 * count && floats <= kMostPartialFloats) return attend_in_pieces(jobs, std::max(1, chunks / wanted), floats);
    if (count < threads) jobs = plan(pieces_of(threads, count));
    // A job that is alone on its head stores that head's rows itself, which saves a barrier.
    const bool alone = jobs.size() == shape_.heads * batch_.sequences.size();
    if (heads_.stores && !alone) store_rows(device_, batch_, heads_);
    device_.pool.run(static_cast<int>(jobs.size()), [&](int task, int thread) {
      const Job& job = jobs[task];
      const Scratch scratch = carve(device_.thread_scratch[thread].data());
      for (int row = 0; heads_.stores && alone && row < job.sequence->rows; row++) heads_.store(*job.sequence, job.kv_head, row, scratch.vectors);
      attend_whole(job, scratch);
    });
  }

 private:
  struct Scratch {
    float *vectors, *results, *partials;
    int16_t* codes;
    AttentionTask task;
    size_t floats;
  };

  Scratch carve(float* memory) const {
    Scratch parts{};
    const auto take = [&](auto*& part, size_t count) {
      if (memory) part = reinterpret_cast<std::remove_reference_t<decltype(part)>>(memory + parts.floats);
      parts.floats += round_up(count * sizeof *part, 64) / sizeof(float);
    };
    take(parts.vectors, 2 * size_), take(parts.codes, kMostQueries * size_);
    take(parts.results, kMostQueries * result_), take(parts.partials, kMostQueries * result_);
    AttentionTask& task = parts.task;
    take(task.steps, 2 * stride_), take(task.odds, stride_), take(task.scales, kMostQueries), take(task.widened, 2 * kPagePositions * size_);
    take(task.scores, kMostQueries * stride_), take(task.weights, kMostQueries * stride_);
    return parts;
  }

  // Each head's queries make at least `least` jobs, if there are enough of them.
  std::vector<Job> plan(int least) const {
    std::vector<Job> jobs;
    for (int kv_head = 0; kv_head < shape_.heads; kv_head++) {
      for (const Batch::Sequence& sequence : batch_.sequences) {
        const int queries = sequence.rows * group_;
        const int step = pieces_of(queries, std::max(std::min(least, queries / kLeastQueries), pieces_of(queries, kMostQueries)));
        const int first_chunk = heads_.window ? std::max(0, sequence.committed + 1 - heads_.window) / kChunkPositions : 0;
        const int chunks = pieces_of(sequence.first_seat + sequence.rows, kChunkPositions) - first_chunk;
        for (int first = 0; first < queries; first += step)
          jobs.push_back({&sequence, kv_head, first, std::min(step, queries - first), first_chunk, chunks});
      }
    }
    return jobs;
  }

  HeadOfRow head_of(const Job& job, int i) const {
    return {job.sequence->first_row + (job.first + i) / group_, job.kv_head * group_ + (job.first + i) % group_};
  }

  AttentionTask start(const Job& job, const Scratch& scratch, Query* queries) const {
    float *vector = scratch.vectors, *paired = vector + size_;
    std::fill(vector + shape_.head_size, vector + size_, 0.0f);
    for (int i = 0; i < job.count; i++) {
      queries[i] = heads_.query(*job.sequence, head_of(job, i), vector);
      for (int block = 0; shape_.latent() && block < size_; block += kBlockInputs)
        for (int at = 0; at < kStrip; at++) paired[block + 2 * at] = vector[block + at], paired[block + 2 * at + 1] = vector[block + kStrip + at];
      queries[i].scale = kLog2E * device_.kernels.round_query(shape_.latent() ? paired : vector, size_, scratch.codes + i * size_);
    }
    const CacheLayer& cache = job.sequence->cache->layer(heads_.layer);
    AttentionTask task = scratch.task;
    task.pages = cache.pages.data(), task.head_offset = cache.head_offset(job.kv_head), task.keys = cache.keys, task.values = cache.values;
    task.width = width_, task.soft_cap = kLog2E * heads_.soft_cap, task.stride = stride_;
    task.count = job.count, task.queries = queries, task.codes = scratch.codes;
    return task;
  }

  void clear(HeadOfRow which, float* result) const {
    std::fill_n(result, result_, 0.0f);
    if (heads_.sinks) *reinterpret_cast<Softmax*>(result + width_) = {kLog2E * heads_.sinks[which.head], 1};
  }

  void finish(HeadOfRow which, float* result, float* scratch) const {
    const float inverse = 1 / reinterpret_cast<const Softmax*>(result + width_)->total;
    for (int i = 0; i < width_; i++) result[i] *= inverse;
    heads_.finish(which, result, scratch);
  }

  void attend_whole(const Job& job, const Scratch& scratch) const {
    Query queries[kMostQueries];
    const AttentionTask task = start(job, scratch, queries);
    for (int i = 0; i < job.count; i++) clear(head_of(job, i), scratch.results + i * result_);
    for (int chunk = job.first_chunk; chunk < job.first_chunk + job.chunks; chunk++) {
      device_.kernels.attend(task, chunk, scratch.partials);
      for (int i = 0; i < job.count; i++) device_.kernels.merge_chunk(scratch.results + i * result_, scratch.partials + i * result_, width_);
    }
    for (int i = 0; i < job.count; i++) finish(head_of(job, i), scratch.results + i * result_, scratch.vectors);
  }

  // A long context is split by its positions, so that the cache is still read once.
  void attend_in_pieces(const std::vector<Job>& jobs, int chunks_each, size_t floats) const {
    if (heads_.stores) store_rows(device_, batch_, heads_);
    float* partials = device_.shared_scratch.reserve(floats);
    const auto partial = [&](const Job& job, int chunk, int i) { return partials + job.partials + (static_cast<size_t>(chunk) * job.count + i) * result_; };
    std::vector<Piece> pieces;
    std::vector<std::pair<const Job*, int>> results;
    for (const Job& job : jobs) {
      for (int first = 0; first < job.chunks; first += chunks_each) pieces.push_back({&job, first, std::min(job.chunks, first + chunks_each)});
      for (int i = 0; i < job.count; i++) results.emplace_back(&job, i);
    }
    device_.pool.run(static_cast<int>(pieces.size()), [&](int index, int thread) {
      const auto& [job, first, end] = pieces[index];
      Query queries[kMostQueries];
      const AttentionTask task = start(*job, carve(device_.thread_scratch[thread].data()), queries);
      for (int chunk = first; chunk < end; chunk++) device_.kernels.attend(task, job->first_chunk + chunk, partial(*job, chunk, 0));
    });
    device_.pool.run(static_cast<int>(results.size()), [&](int index, int thread) {
      const auto& [job, i] = results[index];
      const Scratch scratch = carve(device_.thread_scratch[thread].data());
      clear(head_of(*job, i), scratch.results);
      for (int chunk = 0; chunk < job->chunks; chunk++) device_.kernels.merge_chunk(scratch.results, partial(*job, chunk, i), width_);
      finish(head_of(*job, i), scratch.results, scratch.vectors);
    });
  }

  Device& device_;
  const Batch& batch_;
  const Heads& heads_;
  const CacheLayer& shape_;
  const int group_, size_, width_, result_;
  int stride_;
};

}  // namespace

void store_rows(Device& device, const Batch& batch, const Heads& heads) {
  const CacheLayer& shape = batch.sequences[0].cache->layer(heads.layer);
  std::vector<std::pair<const Batch::Sequence*, int>> runs;
  for (const Batch::Sequence& sequence : batch.sequences)
    for (int row = 0; row < sequence.rows; row += kStoredTogether) runs.emplace_back(&sequence, row);
  for (Buffer<float>& scratch : device.thread_scratch) scratch.reserve(2 * shape.padded_size);
  const int count = static_cast<int>(runs.size());
  device.pool.run(shape.heads * count, [&](int task, int thread) {
    const auto& [sequence, first] = runs[task % count];
    for (int row = first; row < std::min(sequence->rows, first + kStoredTogether); row++)
      heads.store(*sequence, task / count, row, device.thread_scratch[thread].data());
  });
}

void attend(Device& device, const Batch& batch, const Heads& heads) { Run(device, batch, heads).attend(); }

}  // namespace spec
