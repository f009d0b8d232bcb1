#include "delta_net.h"

#include <algorithm>
#include <numeric>

namespace spec {
namespace {

// The RMS norm that gives a head this length.
Norm to_length(float length, int size) {
  return {std::vector<float>(size, length / std::sqrt(static_cast<float>(size))), 1e-6f / size};
}

float decay_of(float rate, float input) {
  const float exponent = rate * (input > 20 ? input : std::log1p(std::exp(input)));
  // Products with a smaller factor could be slow subnormal numbers.
  return exponent < -40 ? 0 : std::exp(exponent);
}

}  // namespace

// One sequence in one layer. Its rows are numbered as the pending ones are.
struct DeltaNet::Part {
  const Batch::Sequence& sequence;
  const RecurrentWalk& walk;
  RecurrentLayer layer;
  std::vector<int> certain_rows;

  int end() const { return walk.first_fresh + sequence.rows; }
  int in_pass(int row) const { return sequence.first_row + row - walk.first_fresh; }
};

DeltaNet::DeltaNet(std::shared_ptr<Device> device, int layer, DeltaShape shape, const std::vector<float>& convolution,
                   std::vector<float> decay_rates, std::vector<float> decay_biases, Norm norm)
    : device_(std::move(device)), layer_(layer), shape_(shape), convolution_(static_cast<size_t>(shape.channels) * shape.filter_size),
      decay_rates_(std::move(decay_rates)), decay_biases_(std::move(decay_biases)), norm_(std::move(norm)),
      query_norm_(to_length(1 / std::sqrt(static_cast<float>(shape.key_size)), shape.key_size)),
      key_norm_(to_length(1, shape.key_size)) {
  const size_t heads = shape.value_heads, filter_size = shape.filter_size;
  require(layer >= 0 && convolution.size() == shape.unpadded_channel(shape.heads()) * filter_size && decay_rates_.size() == heads &&
              decay_biases_.size() == heads && norm_.weight.size() == static_cast<size_t>(shape.value_size),
          "a delta net's weights do not fit its shape");
  for (int head = 0; head < shape.heads(); head++) {
    const int first = shape.unpadded_channel(head), stride = shape.channel(head + 1) - shape.channel(head);
    for (int channel = first; channel < shape.unpadded_channel(head + 1); channel++)
      for (size_t offset = 0; offset < filter_size; offset++)
        convolution_[shape.channel(head) * filter_size + offset * stride + channel - first] = convolution[channel * filter_size + offset];
  }
}

void DeltaNet::convolve(const Rows& x, const Part& part, int head) const {
  const KernelTable& kernels = device_->kernels;
  const RecurrentLayer& layer = part.layer;
  const int first = shape_.channel(head), stride = shape_.channel(head + 1) - first, filter_size = shape_.filter_size;
  const int source = shape_.unpadded_channel(head), size = shape_.unpadded_channel(head + 1) - source;
  const Norm* norm = head < shape_.key_heads ? &query_norm_ : head < 2 * shape_.key_heads ? &key_norm_ : nullptr;
  for (int row = part.walk.first_fresh; row < part.end(); row++) {
    float *own = layer.inputs(row) + first, *out = layer.head(row, head);
    std::fill(std::copy_n(x.row(part.in_pass(row)) + source, size, own), own + stride, 0.0f);
    // Back through the row's ancestors, and then through the committed text.
    const float* inputs[kLargestFilter];
    for (int offset = filter_size - 1, at = row; offset >= 0; offset--, at = at >= 0 ? part.walk.parents[at] : at - 1)
      inputs[offset] = (at >= 0 ? layer.inputs(at) : layer.history(layer.state, filter_size - 1 + at)) + first;
    kernels.convolve(inputs, convolution_.data() + static_cast<size_t>(first) * filter_size, filter_size, stride, out);
    if (norm) kernels.rms_norm(out, norm->weight.data(), norm->epsilon, size, out);
  }
  if (part.walk.certain) layer.advance_history(head, part.certain_rows, part.walk.snapshots);
}

size_t DeltaNet::scratch_size(const Batch::Sequence& sequence) const {
  return shape_.strip_offset(0, sequence.walk->scratch_strips) + (sequence.rows + size_t{1}) * (shape_.value_stride + 2);
}

void DeltaNet::recur(const Rows& x, const Part& part, int head, float* scratch, Rows& out) const {
  const KernelTable& kernels = device_->kernels;
  const RecurrentLayer& layer = part.layer;
  const int first = part.walk.first_fresh, rows = part.sequence.rows, size = shape_.value_size, stride = shape_.value_stride;
  const int gates = shape_.unpadded_channel(shape_.heads()), decays = gates + out.width;
  float *outputs = scratch + shape_.strip_offset(0, part.walk.scratch_strips), *gate = outputs + rows * stride;
  float *strengths = gate + stride, *overlaps = strengths + rows;
  for (int row = first; row < part.end(); row++) {
    const float* inputs = x.row(part.in_pass(row)) + decays;
    layer.decay(row, head) = decay_of(decay_rates_[head], inputs[head] + decay_biases_[head]);
    strengths[row - first] = 1 / (1 + std::exp(-inputs[shape_.value_heads + head]));
    overlaps[row - first] = kernels.dot(layer.query(row, head), layer.key(row, head), shape_.key_stride);
  }
  // Columns are independent, so a strip stays in L1 for all the rows.
  for (int strip = 0; strip < shape_.strips(); strip++) {
    for (const RecurrentWalk::Step& step : part.walk.steps) {
      alignas(64) float recalled[2 * kStrip];
      layer.visit(step, head, strip, scratch, recalled);
      if (step.row < 0) continue;
      // The output follows from the matrix before the row's own update, which a leaf therefore never makes.
      const float decay = layer.decay(step.row, head), strength = strengths[step.row - first], overlap = overlaps[step.row - first];
      float *value = layer.value(step.row, head) + strip * kStrip, *output = outputs + (step.row - first) * stride + strip * kStrip;
      for (int i = 0; i < kStrip; i++) value[i] = (value[i] - decay * recalled[i]) * strength;
      for (int i = 0; i < kStrip; i++) output[i] = decay * recalled[kStrip + i] + overlap * value[i];
    }
  }
  for (int row = first; row < part.end(); row++) {
    float* output = outputs + (row - first) * stride;
    kernels.rms_norm(output, norm_.weight.data(), norm_.epsilon, size, output);
    std::fill(std::copy_n(x.row(part.in_pass(row)) + gates + head * size, size, gate), gate + stride, 0.0f);
    kernels.silu_gate(gate, output, stride);
    std::copy_n(gate, size, out.row(part.in_pass(row)) + head * size);
  }
}

Rows DeltaNet::apply(const Rows& x, const Batch& batch) const {
  Device& device = *device_;
  Rows out(x.count, shape_.value_heads * shape_.value_size);
  require(static_cast<size_t>(x.count) == batch.contexts.size(), "the rows are not the batch's");
  require(x.width == shape_.unpadded_channel(shape_.heads()) + out.width + 2 * shape_.value_heads, "the rows do not fit the heads");
  std::lock_guard<std::mutex> lock(device.mutex);
  // Certain rows are never replayed, so one space serves their records in every layer.
  float* passing = device.shared_scratch.reserve(x.count * shape_.record_size());
  std::vector<Part> parts;
  for (const Batch::Sequence& sequence : batch.sequences) {
    require(sequence.walk.has_value(), "a sequence has no recurrent state");
    const RecurrentWalk& walk = *sequence.walk;
    RecurrentState& state = *walk.state;
    require(state.device == device_ && layer_ < state.layers && state.shape == shape_, "the state belongs to another model");
    float* records = walk.certain ? passing + sequence.first_row * shape_.record_size()
                                  : state.records(layer_, walk.first_fresh, walk.first_fresh + sequence.rows);
    parts.push_back({sequence, walk, {state, layer_, records}, std::vector<int>(walk.certain ? sequence.rows : 0)});
    std::iota(parts.back().certain_rows.begin(), parts.back().certain_rows.end(), 0);
    for (Buffer<float>& scratch : device.thread_scratch) scratch.reserve(scratch_size(sequence));
  }
  const int count = static_cast<int>(parts.size());
  device.pool.run(shape_.heads() * count, [&](int task, int) { convolve(x, parts[task % count], task / count); });
  device.pool.run(shape_.value_heads * count, [&](int task, int thread) {
    recur(x, parts[task % count], task / count, device.thread_scratch[thread].data(), out);
  });
  return out;
}

}  // namespace spec
