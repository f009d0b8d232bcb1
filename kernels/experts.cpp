#include "experts.h"

#include <algorithm>
#include <cmath>

namespace spec {
namespace {

// More tasks even out the threads, and fewer make longer runs through memory.
constexpr int kTasksPerThread = 8;

// One of `pieces` runs of a node's slice: its first panel, and its end.
std::pair<int, int> panels_of(const Matrix& matrix, int node, int piece, int pieces) {
  const int first = matrix.slice_start(node), count = matrix.slice_start(node + 1) - first;
  return {first + share_start(count, piece, pieces), first + share_start(count, piece + 1, pieces)};
}

}  // namespace

// One expert and up to a sweep of its rows.
struct Experts::Group {
  const Matrix &gate, &up, &down;
  const Member* members;
  Operand hidden;
  Gating gating;
  const float* down_bias;
};

Experts::Experts(std::shared_ptr<Device> device, ExpertsSpec spec, MatrixPtr router, std::vector<Expert> routed,
                 std::vector<Expert> shared)
    : device_(std::move(device)), spec_(std::move(spec)), router_(std::move(router)), experts_(std::move(routed)) {
  const size_t width = spec_.norm.weight.size(), count = experts_.size();
  const auto empty_or = [](const std::vector<float>& values, size_t size) { return values.empty() || values.size() == size; };
  if (router_) require_matrix(router_, width);
  require(!router_ || count == static_cast<size_t>(router_->rows), "the router does not fit the experts");
  require(empty_or(spec_.shared_gate, width) && (!spec_.router_norm || spec_.router_norm->weight.size() == width),
          "the shared gate or the router's norm does not fit the rows");
  require(empty_or(spec_.router_bias, count) && empty_or(spec_.expert_scales, count), "a bias or a scale does not fit the experts");
  spec_.routing.check(static_cast<int>(count));
  experts_.insert(experts_.end(), shared.begin(), shared.end());
  for (const auto& [gate, up, down] : experts_) require_mlp(gate, up, down, width);
  for (const Expert& expert : experts_)
    for (int part = 0; part < 3; part++)
      require(empty_or(spec_.biases[part], experts_.size() * expert[part]->rows), "a bias does not fit the experts");
  hot_ = std::make_unique<HotExperts>(device_, std::vector<Expert>(experts_.begin(), experts_.begin() + count));
}

std::vector<int> Experts::held() const {
  std::lock_guard<std::mutex> lock(device_->mutex);
  return hot_->held();
}

const float* Experts::bias_of(size_t expert, int part) const {
  return spec_.biases[part].empty() ? nullptr : &spec_.biases[part][expert * experts_[expert][part]->rows];
}

// Starts the output, and returns norm(x).
float* Experts::start(const Rows& x, bool residual, Rows& out) const {
  float* normed = device_->shared_scratch.reserve(static_cast<size_t>(x.count) * x.width);
  const int step = std::max(1, 2 * kParallelValues / x.width);
  device_->pool.run((x.count + step - 1) / step, [&](int task, int) {
    for (int row = task * step; row < std::min(x.count, (task + 1) * step); row++) {
      device_->kernels.rms_norm(x.row(row), spec_.norm.weight.data(), spec_.norm.epsilon, x.width, normed + static_cast<size_t>(row) * x.width);
      residual ? std::copy_n(x.row(row), x.width, out.row(row)) : std::fill_n(out.row(row), x.width, 0.0f);
    }
  });
  return normed;
}

std::vector<std::vector<Experts::Member>> Experts::members_of(const std::vector<Choice>& choices) const {
  std::vector<std::vector<Member>> members(experts_.size());
  for (size_t i = 0; i < choices.size(); i++)
    members[choices[i].expert].push_back({static_cast<int>(i / spec_.routing.used), choices[i].weight});
  return members;
}

std::vector<std::vector<Experts::Member>> Experts::route(const Rows& x, float* normed) const {
  Device& device = *device_;
  const int routed = router_->rows, used = spec_.routing.used, whole = x.width / kStrip * kStrip;
  const auto normed_row = [&](int row) { return normed + static_cast<size_t>(row) * x.width; };
  Rows logits(x.count, routed);
  for_each_sweep(x.count, [&](int first, int rows) {
    const Norm* own = spec_.router_norm ? &*spec_.router_norm : nullptr;
    const float* bias = spec_.router_bias.empty() ? nullptr : spec_.router_bias.data();
    const Destination destination{logits.row(first), bias, nullptr, static_cast<size_t>(routed)};
    if (own || layout_of(router_->format()).quantized) {
      multiply(device, {router_}, prepare(device, own ? x.row(first) : normed_row(first), rows, own, {router_}).data(), destination);
    } else {
      const Operand as_they_are{rows, x.width, normed_row(first), nullptr};
      multiply(device, {router_}, &as_they_are, destination);
    }
  });

  std::vector<Choice> choices(static_cast<size_t>(x.count) * used);
  std::vector<float> shared_weights(x.count, 1.0f);
  for (Buffer<float>& scratch : device.thread_scratch) scratch.reserve(2 * routed);
  device.pool.run(x.count, [&](int row, int thread) {
    spec_.routing.choose(logits.row(row), routed, device.thread_scratch[thread].data(), &choices[static_cast<size_t>(row) * used]);
    if (spec_.shared_gate.empty()) return;
    float logit = device.kernels.dot(normed_row(row), spec_.shared_gate.data(), whole);
    for (int i = whole; i < x.width; i++) logit += normed_row(row)[i] * spec_.shared_gate[i];
    shared_weights[row] = 1 / (1 + std::exp(-logit));
  });

  if (!spec_.expert_scales.empty())
    for (Choice& choice : choices) choice.weight *= spec_.expert_scales[choice.expert];
  std::vector<std::vector<Member>> members = members_of(choices);
  for (size_t expert = routed; expert < experts_.size(); expert++)
    for (int row = 0; row < x.count; row++) members[expert].push_back({row, shared_weights[row]});
  return members;
}

std::vector<Experts::Group> Experts::group(const std::vector<std::vector<Member>>& members) const {
  std::vector<Group> groups;
  size_t floats = 0, blocks = 0;
  const auto quantized = [](const Matrix& matrix) { return layout_of(matrix.format()).quantized; };
  for (size_t expert = 0; expert < experts_.size(); expert++) {
    for_each_sweep(static_cast<int>(members[expert].size()), [&](int first, int rows) {
      const auto& [gate, up, down] = experts_[expert];
      groups.push_back({*gate, *up, *down, &members[expert][first], {rows, gate->rows, nullptr, nullptr},
                        {spec_.activation, bias_of(expert, 0), bias_of(expert, 1)}, bias_of(expert, 2)});
      if (quantized(*down)) blocks += static_cast<size_t>(rows) * gate->panels();
      else floats += static_cast<size_t>(rows) * gate->rows;
    });
  }
  float* next_float = device_->hidden.values.reserve(floats);
  InputBlock *const first_block = device_->hidden.blocks.reserve(blocks), *next_block = first_block;
  BFloatBlock* bfloats = device_->matrix_unit ? device_->hidden.bfloats.reserve(blocks + kUnitRows) : nullptr;
  for (Group& each : groups) {
    each.hidden.values = next_float, each.hidden.blocks = next_block;
    if (uses_unit(*device_, each.down, each.hidden.rows)) each.hidden.bfloats = bfloats + (next_block - first_block);
    if (quantized(each.down)) next_block += static_cast<size_t>(each.hidden.rows) * each.gate.panels();
    else next_float += static_cast<size_t>(each.hidden.rows) * each.gate.rows;
  }
  return groups;
}

void Experts::expand(const std::vector<Group>& groups, const float* normed) const {
  Device& device = *device_;
  const int width = groups[0].gate.columns, threads = device.pool.size(), count = static_cast<int>(groups.size());
  const int pieces = std::min(groups[0].gate.longest_slice(), (kTasksPerThread * threads / device.pool.nodes() + count - 1) / count);
  reserve_thread_operands(device, width);
  device.pool.run_by_node(count * pieces, [&](int node, int task, int thread) {
    const Group& group = groups[task / pieces];
    const auto [first, end] = panels_of(group.gate, node, task % pieces, pieces);
    if (first == end) return;
    // Each task gathers its own rows, which leaves them in this core's cache.
    const auto gather = [&](int which, const Matrix& matrix) {
      const Operand input = reserve_operand(device, device.thread_operands[which * threads + thread], group.hidden.rows, matrix);
      for (int i = 0; i < input.rows; i++)
        set_row(device, input, i, normed + static_cast<size_t>(group.members[i].row) * width, matrix);
      return input;
    };
    const Operand gate_input = gather(0, group.gate);
    const Operand up_input = share_operand(group.gate, group.up) ? gate_input : gather(1, group.up);
    for (int panel = first; panel < end; panel++)
      gate_panel(device, thread, group.gate, gate_input, group.up, up_input, panel, group.down, group.hidden, group.gating);
  });
}

void Experts::contract(const std::vector<Group>& groups, Rows& out) const {
  Device& device = *device_;
  // A task reads a piece of every expert, and each piece starts with a wait for memory.
  const int tasks = std::min(groups[0].down.longest_slice(), 2 * device.pool.size() / device.pool.nodes());
  device.pool.run_by_node(tasks, [&](int node, int task, int thread) {
    const auto [first, end] = panels_of(groups[0].down, node, task, tasks);
    for (const Group& group : groups) {
      for (int panel = first; panel < end; panel++) {
        PanelSums sums;
        group.down.multiply(panel, thread, group.hidden, sums.values);
        add_bias(group.down_bias, group.down, panel, group.hidden.rows, sums);
        const int lanes = lanes_of(group.down, panel);
        for (int i = 0; i < group.hidden.rows; i++) {
          const Member member = group.members[i];
          float* target = out.row(member.row) + panel * kPanelRows;
          for (int lane = 0; lane < lanes; lane++) target[lane] += member.weight * sums.values[i * kPanelRows + lane];
        }
      }
    }
  });
}

void Experts::finish(const std::vector<std::vector<Member>>& members, const float* normed, Rows& out) const {
  if (hot_->any()) {
    std::vector<int> chosen;
    for (int expert = 0; expert < hot_->size(); expert++)
      if (!members[expert].empty()) chosen.push_back(expert);
    hot_->note(chosen);
  }
  const std::vector<Group> groups = group(members);
  expand(groups, normed);
  contract(groups, out);
}

Rows Experts::apply(const Rows& x) const {
  require(router_ && x.width == router_->columns, "the rows do not fit the experts");
  Rows out(x.count, x.width);
  if (x.count == 0) return out;
  std::lock_guard<std::mutex> lock(device_->mutex);
  float* normed = start(x, !spec_.no_residual, out);
  finish(route(x, normed), normed, out);
  return out;
}

Rows Experts::mix(const Rows& x, const std::vector<Choice>& choices) const {
  require(static_cast<size_t>(x.width) == spec_.norm.weight.size(), "the rows do not fit the experts");
  require(choices.size() == static_cast<size_t>(x.count) * spec_.routing.used, "the choices do not fit the rows");
  for (const Choice& choice : choices) require(static_cast<size_t>(choice.expert) < experts_.size(), "a choice is no expert");
  Rows out(x.count, x.width);
  if (x.count == 0) return out;
  std::lock_guard<std::mutex> lock(device_->mutex);
  finish(members_of(choices), start(x, false, out), out);
  return out;
}

}  // namespace spec
