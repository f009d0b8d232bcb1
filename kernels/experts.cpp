#include "experts.h"

#include <algorithm>
#include <cmath>

namespace spec {
namespace {

// More tasks even out the threads, and fewer make longer runs through memory.
constexpr int kTasksPerThread = 8;

int share(int total, int part, int parts) { return static_cast<int>(int64_t{total} * part / parts); }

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
}

const float* Experts::bias_of(size_t expert, int part) const {
  return spec_.biases[part].empty() ? nullptr : &spec_.biases[part][expert * experts_[expert][part]->rows];
}

float* Experts::normalise(const Rows& x) const {
  float* normed = device_->shared_scratch.reserve(static_cast<size_t>(x.count) * x.width);
  device_->pool.run(x.count, [&](int row, int) {
    device_->kernels.rms_norm(x.row(row), spec_.norm.weight.data(), spec_.norm.epsilon, x.width, normed + static_cast<size_t>(row) * x.width);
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
    const Operand input = prepare(device, device.operands[0], own ? x.row(first) : normed_row(first), rows, own, *router_);
    multiply(device, &router_, &router_ + 1, input, {logits.row(first), bias, nullptr, static_cast<size_t>(routed)}, 0);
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
  float* next_float = device_->operands[2].values.reserve(floats);
  InputBlock* next_block = device_->operands[2].blocks.reserve(blocks);
  for (Group& each : groups) {
    each.hidden.values = next_float, each.hidden.blocks = next_block;
    if (quantized(each.down)) next_block += static_cast<size_t>(each.hidden.rows) * each.gate.panels();
    else next_float += static_cast<size_t>(each.hidden.rows) * each.gate.rows;
  }
  return groups;
}

void Experts::expand(const std::vector<Group>& groups, const float* normed) const {
  Device& device = *device_;
  const int width = groups[0].gate.columns, threads = device.pool.size(), count = static_cast<int>(groups.size());
  const int pieces = (kTasksPerThread * threads + count - 1) / count;
  for (OperandStorage& storage : device.thread_operands) reserve_operand(storage, kSweepRows, width);
  device.pool.run(count * pieces, [&](int task, int thread) {
    const Group& group = groups[task / pieces];
    const int first = share(group.gate.panels(), task % pieces, pieces), end = share(group.gate.panels(), task % pieces + 1, pieces);
    if (first == end) return;
    // Each task gathers its own rows, which leaves them in this core's cache.
    const auto gather = [&](int which, const Matrix& matrix) {
      const Operand input = reserve_operand(device.thread_operands[which * threads + thread], group.hidden.rows, width);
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
  const int panels = groups[0].down.panels(), tasks = std::min(panels, 2 * device.pool.size());
  device.pool.run(tasks, [&](int task, int thread) {
    for (const Group& group : groups) {
      for (int panel = share(panels, task, tasks); panel < share(panels, task + 1, tasks); panel++) {
        PanelSums sums;
        multiply_panel(device, thread, group.down, panel, group.hidden, sums);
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

Rows Experts::apply(const Rows& x) const {
  require(router_ && x.width == router_->columns, "the rows do not fit the experts");
  const size_t size = static_cast<size_t>(x.count) * x.width;
  Rows out(x.count, x.width);
  if (x.count == 0) return out;
  if (spec_.no_residual) std::fill_n(out.row(0), size, 0.0f);
  else std::copy_n(x.row(0), size, out.row(0));
  std::lock_guard<std::mutex> lock(device_->mutex);
  float* normed = normalise(x);
  const std::vector<std::vector<Member>> members = route(x, normed);
  const std::vector<Group> groups = group(members);
  expand(groups, normed);
  contract(groups, out);
  return out;
}

Rows Experts::mix(const Rows& x, const std::vector<Choice>& choices) const {
  require(static_cast<size_t>(x.width) == spec_.norm.weight.size(), "the rows do not fit the experts");
  require(choices.size() == static_cast<size_t>(x.count) * spec_.routing.used, "the choices do not fit the rows");
  for (const Choice& choice : choices) require(static_cast<size_t>(choice.expert) < experts_.size(), "a choice is no expert");
  Rows out(x.count, x.width);
  if (x.count == 0) return out;
  std::fill_n(out.row(0), static_cast<size_t>(x.count) * x.width, 0.0f);
  std::lock_guard<std::mutex> lock(device_->mutex);
  const float* normed = normalise(x);
  const std::vector<std::vector<Member>> members = members_of(choices);
  const std::vector<Group> groups = group(members);
  expand(groups, normed);
  contract(groups, out);
  return out;
}

}  // namespace spec
