#include "recurrent_state.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace spec {
namespace {

constexpr int kMostHeads = 4096, kLargestHead = 4096;
// Room for more records than a draft needs is given back.
constexpr int kKeptRecords = 64;

// Applies a path's records to the committed state. If `reads`, each row also reads on the way.
std::vector<RecurrentWalk::Step> chain(const RecurrentState& state, const std::vector<int>& path, bool reads,
                                       const Snapshots& snapshots) {
  const int length = static_cast<int>(path.size());
  std::vector<RecurrentWalk::Step> steps;
  for (int i = 0; i <= length; i++)
    steps.push_back({reads && i < length ? path[i] : -1, i ? path[i - 1] : -1, RecurrentWalk::kCommitted,
                     RecurrentWalk::kCommitted, nullptr});
  for (const auto& [rows, snapshot] : snapshots) {
    require(rows > 0 && rows <= length && !steps[rows].snapshot, "a snapshot is outside the rows");
    require(snapshot && snapshot.get() != &state && snapshot->layers == state.layers && snapshot->shape == state.shape,
            "a snapshot belongs to another model");
    steps[rows].snapshot = snapshot.get();
  }
  if (steps[0].row < 0) steps.erase(steps.begin());
  return steps;
}

}  // namespace

DeltaShape::DeltaShape(int key_heads, int value_heads, int key_size, int value_size, int filter_size, bool grouped)
    : key_heads(key_heads), value_heads(value_heads), key_size(key_size), value_size(value_size), filter_size(filter_size), grouped(grouped) {
  require(key_heads > 0 && value_heads > 0 && value_heads <= kMostHeads && value_heads % key_heads == 0 && key_size > 0 &&
              value_size > 0 && std::max(key_size, value_size) <= kLargestHead && filter_size > 0 && filter_size <= kLargestFilter,
          "a delta net's size is out of range");
  key_stride = static_cast<int>(round_up(key_size, kStrip));
  value_stride = static_cast<int>(round_up(value_size, kStrip));
  channels = channel(heads());
}

bool DeltaShape::operator==(const DeltaShape& other) const {
  const auto sizes = [](const DeltaShape& s) { return std::tie(s.key_heads, s.value_heads, s.key_size, s.value_size, s.filter_size, s.grouped); };
  return sizes(*this) == sizes(other);
}

RecurrentState::RecurrentState(Blank, std::shared_ptr<Device> device, int layers, DeltaShape shape)
    : device(std::move(device)), layers(layers), shape(shape) {
  require(layers > 0, "a recurrent state needs a layer");
  values_ = allocate_alone(size() * sizeof(float));
  pending_.resize(layers);
}

RecurrentState::RecurrentState(std::shared_ptr<Device> device, int layers, DeltaShape shape)
    : RecurrentState(Blank{}, std::move(device), layers, shape) {
  std::fill_n(layer(0), size(), 0.0f);
}

std::shared_ptr<RecurrentState> RecurrentState::blank() const {
  return std::shared_ptr<RecurrentState>(new RecurrentState(Blank{}, device, layers, shape));
}

std::shared_ptr<RecurrentState> RecurrentState::copy() const {
  std::shared_ptr<RecurrentState> other = blank();
  std::lock_guard<std::mutex> lock(device->mutex);
  device->pool.run(layers, [&](int index, int) { std::copy_n(layer(index), shape.layer_size(), other->layer(index)); });
  return other;
}

float* RecurrentState::records(int layer, int kept, int rows) {
  Pending& pending = pending_[layer];
  require(kept <= pending.rows, "the state lacks the rows of an earlier pass");
  if (rows > pending.capacity) {
    const int capacity = static_cast<int>(round_up(rows, 8));
    Buffer<float> larger(capacity * shape.record_size());
    std::copy_n(pending.records.data(), kept * shape.record_size(), larger.data());
    pending = {std::move(larger), kept, capacity};
  }
  pending.rows = rows;
  return pending.records.data();
}

void RecurrentState::keep(const std::vector<int>& path, const Snapshots& snapshots) {
  std::lock_guard<std::mutex> lock(device->mutex);
  for (const Pending& pending : pending_)
    for (const int row : path) require(row >= 0 && row < pending.rows, "the path is outside the pending rows");
  const std::vector<RecurrentWalk::Step> steps = chain(*this, path, false, snapshots);
  device->pool.run(path.empty() ? 0 : layers * shape.heads(), [&](int task, int) {
    const int index = task / shape.heads(), head = task % shape.heads(), value_head = head - 2 * shape.key_heads;
    const RecurrentLayer layer{*this, index, pending_[index].records.data()};
    layer.advance_history(head, path, snapshots);
    for (int strip = 0; value_head >= 0 && strip < shape.strips(); strip++)
      for (const RecurrentWalk::Step& step : steps) layer.visit(step, value_head, strip, nullptr, nullptr);
  });
  for (Pending& pending : pending_) {
    if (pending.capacity > kKeptRecords) pending = {};
    pending.rows = 0;
  }
}

RecurrentWalk::RecurrentWalk(std::shared_ptr<RecurrentState> of, std::vector<int> tree, int fresh, bool certain,
                             Snapshots wanted)
    : state(std::move(of)), parents(std::move(tree)), first_fresh(static_cast<int>(parents.size()) - fresh),
      certain(certain), snapshots(std::move(wanted)) {
  require(state && (certain || snapshots.empty()), "a pass takes snapshots of certain rows only");
  if (!certain) {
    plan_tree();
    return;
  }
  std::vector<int> path(parents.size());
  std::iota(path.begin(), path.end(), 0);
  for (const int row : path) require(first_fresh == 0 && parents[row] == row - 1, "certain rows must be a chain");
  steps = chain(*state, path, true, snapshots);
}

void RecurrentWalk::plan_tree() {
  const int rows = static_cast<int>(parents.size());
  // Rows of earlier passes are replayed only on the way to fresh ones.
  std::vector<int> children(rows, 0);
  for (int row = rows - 1; row >= 0; row--)
    if ((row >= first_fresh || children[row]) && parents[row] >= 0) children[parents[row]]++;

  std::vector<int> before(rows, kCommitted), unused;  // where the matrix lies that each row read
  for (int row = 0; row < rows; row++) {
    const int parent = parents[row], reader = row >= first_fresh ? row : -1;
    if (parent < 0 && reader >= 0) steps.push_back({reader, -1, kCommitted, kNowhere, nullptr});
    if (parent < 0 || (reader < 0 && !children[row])) continue;
    if (--children[parent] == 0 && before[parent] != kCommitted) unused.push_back(before[parent]);
    before[row] = kNowhere;
    if (children[row]) {
      if (unused.empty()) unused.push_back(scratch_strips++);
      before[row] = unused.back();
      unused.pop_back();
    }
    steps.push_back({reader, parent, before[parent], before[row], nullptr});
  }
}

void RecurrentLayer::visit(const RecurrentWalk::Step& step, int value_head, int strip, float* scratch, float* recalled) const {
  const DeltaShape& shape = state.shape;
  const size_t offset = shape.strip_offset(value_head, strip), size = shape.strip_offset(0, 1);
  const auto place = [&](int where) {
    return where == RecurrentWalk::kNowhere ? nullptr
           : where == RecurrentWalk::kCommitted ? state.layer(index) + offset : scratch + where * size;
  };
  DeltaStep work{place(step.source), place(step.target), shape.key_size, nullptr, nullptr, 1, nullptr, nullptr, recalled};
  if (step.update >= 0) {
    work.old_key = key(step.update, value_head);
    work.change = value(step.update, value_head) + strip * kStrip;
    work.decay = decay(step.update, value_head);
  }
  if (step.row >= 0) work.key = key(step.row, value_head), work.query = query(step.row, value_head);
  state.device->kernels.delta_step(work);
  if (step.snapshot) std::copy_n(work.target, size, step.snapshot->layer(index) + offset);
}

void RecurrentLayer::advance_history(int head, const std::vector<int>& path, const Snapshots& snapshots) const {
  const int kept = state.shape.filter_size - 1, first = state.shape.channel(head), size = state.shape.channel(head + 1) - first;
  const auto fill = [&](const RecurrentState& target, int rows) {
    for (int offset = 0; offset < kept; offset++) {
      const float* source = offset + rows < kept ? history(state, offset + rows) : inputs(path[offset + rows - kept]);
      std::copy_n(source + first, size, history(target, offset) + first);
    }
  };
  for (const auto& [rows, snapshot] : snapshots) fill(*snapshot, rows);
  fill(state, static_cast<int>(path.size()));
}

}  // namespace spec
