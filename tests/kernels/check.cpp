// Checks every instruction set that this processor has against plain loops, without Python.
// It is for emulators and sanitizers: cmake -DSPEC_CHECK=ON builds it.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

#include "attention.h"
#include "delta_net.h"
#include "experts.h"
#include "latent_attention.h"
#include "linear.h"
#include "top_k.h"

using namespace spec;
using DevicePtr = std::shared_ptr<Device>;

std::mt19937 random_bits(1);
int failures = 0;

void expect(bool passed, const DevicePtr& device, const std::string& what) {
  if (!passed && failures++ < 20) std::printf("FAILED on %s: %s\n", device->kernels.name, what.c_str());
}

std::vector<int> up_to(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// Whole numbers with 127 in every block, so that rounding them to 8 bits is exact.
Rows random_rows(int count, int width, float unit = 1) {
  Rows rows(count, width);
  for (int i = 0; i < count * width; i++) rows.row(0)[i] = unit * (i % 32 ? static_cast<int>(random_bits() % 255) - 127 : 127);
  return rows;
}

// Blocks are drawn at random until their weights are of a modest size, which needs no knowledge of their fields.
std::shared_ptr<Matrix> random_matrix(const DevicePtr& device, const std::string& name, int rows, int columns) {
  const WeightType& type = find_type(name);
  const auto grid = std::make_shared<Grid>(Grid{std::vector<uint32_t>(type.grid_entries())});
  for (uint32_t& codes : grid->words) codes = random_bits() & (layout_of(type.format).run == 8 ? 0x33333333 : 0x03030303);
  Codebook codebook = type.codebook;
  codebook.grid = grid->words.data();
  std::vector<uint8_t> bytes;
  const int together = type.rows_together;
  std::vector<uint8_t> block(together * type.row_bytes(type.block_inputs)), panel(type.panel_bytes(type.block_inputs));
  std::vector<float> values(type.block_inputs);
  const auto modest = [&] {
    type.pack(block.data(), together, type.block_inputs, panel.data());
    for (int lane = 0; lane < together; lane++) {
      type.unpack(panel.data(), codebook, lane, type.block_inputs, values.data());
      for (const float value : values)
        if (!(std::fabs(value) < 1e5f) || (value != 0 && std::fabs(value) < 1e-9f)) return false;
    }
    return true;
  };
  for (int row = 0; row < rows; row += together) {
    for (int column = 0; column < columns; column += type.block_inputs) {
      // Eight rows' exponents are seldom all modest by chance, so later draws keep their bytes close together.
      int draws = 0;
      do {
        const uint8_t least = static_cast<uint8_t>(random_bits());
        for (uint8_t& byte : block) byte = static_cast<uint8_t>(draws < 16 ? random_bits() : least + random_bits() % 16);
      } while (draws++, !modest());
      bytes.insert(bytes.end(), block.begin() + (column ? together * type.row_prefix : 0), block.end());
    }
  }
  auto matrix = std::make_shared<Matrix>(device, name, rows, columns, grid);
  matrix->append(bytes.data(), bytes.size());
  // A whole panel may have been repacked in vectors, and must have the values that the decoder gives.
  panel.resize(type.panel_bytes(columns)), values.resize(columns);
  type.pack(bytes.data(), kPanelRows, columns, panel.data());
  const Rows taken = matrix->take(up_to(kPanelRows));
  for (int lane = 0; lane < kPanelRows; lane++) {
    type.unpack(panel.data(), codebook, lane, columns, values.data());
    expect(std::equal(values.begin(), values.end(), taken.row(lane)), device, name + " repacking");
  }
  return matrix;
}

void check_products(const DevicePtr& device, const std::string& type) {
  const int outputs = 40, columns = 512, most = 14;
  const auto matrix = random_matrix(device, type, outputs, columns);
  const Projection projection(device, {matrix}, std::nullopt, {});
  const Rows weights = matrix->take(up_to(outputs)), x = random_rows(most, columns), all = projection.apply(x, nullptr);
  for (int row = 0; row < most; row++) {
    for (int output = 0; output < outputs; output++) {
      double sum = 0, size = 0;
      for (int i = 0; i < columns; i++) {
        sum += double{x.row(row)[i]} * weights.row(output)[i];
        size += std::fabs(x.row(row)[i] * weights.row(output)[i]);
      }
      expect(std::fabs(all.row(row)[output] - sum) <= 1e-5 * size, device, type + " product");
    }
  }
  for (int count = 1; count < most; count++) {
    Rows some(count, columns);
    std::copy_n(x.row(most - count), count * columns, some.row(0));
    const Rows result = projection.apply(some, nullptr);
    expect(!std::memcmp(result.row(0), all.row(most - count), sizeof(float) * count * outputs), device, type + " invariance");
  }
}

MatrixPtr float_matrix(const DevicePtr& device, int outputs, int columns) {
  auto matrix = std::make_shared<Matrix>(device, "F32", outputs, columns, std::make_shared<Grid>());
  const Rows values = random_rows(outputs, columns, 0.002f);
  matrix->append(reinterpret_cast<const uint8_t*>(values.row(0)), sizeof(float) * outputs * columns);
  return matrix;
}

Norm plain_norm(int size) { return {std::vector<float>(size, 1), 1e-5f}; }

// A prompt, a tree and a single row, each committed along the path to its last row.
template <typename Layer>
std::vector<float> three_passes(std::shared_ptr<KvCache> cache, std::shared_ptr<RecurrentState> state, Layer layer) {
  std::vector<float> results;
  int committed = 0;
  for (const int count : {75, 9, 1}) {
    std::vector<int> parents(count), path;
    for (int row = 0; row < count; row++) parents[row] = count == 75 ? row - 1 : row / 2 - 1;
    std::optional<RecurrentSpan> recurrent;
    if (state) recurrent.emplace(state, count == 75, Snapshots{});
    const Rows out = layer(count, Batch({{cache, committed, parents, count, {}, recurrent}}));
    results.insert(results.end(), out.row(0), out.row(count));
    for (int row = count - 1; row >= 0; row = parents[row]) path.insert(path.begin(), row);
    cache->keep(committed, path);
    if (state && count != 75) state->keep(path, {});
    committed += static_cast<int>(path.size());
  }
  return results;
}

// The rest is compared with the portable kernels, which the Python tests hold to the reference.
std::vector<float> mlp_and_experts(const DevicePtr& device) {
  const int width = 37, inner = 51;
  std::vector<Expert> all;
  for (int i = 0; i < 7; i++)
    all.push_back({float_matrix(device, inner, width), float_matrix(device, inner, width), float_matrix(device, width, inner)});
  const auto& [gate, up, down] = all[0];
  const Experts experts(device, {plain_norm(width), {2, true, true, 1, 3, 2, {}}, std::vector<float>(width, 0.1f)},
                        float_matrix(device, 6, width), {all.begin() + 1, all.end()}, {all[0]});
  const GatedMlp silu(device, {plain_norm(width)}, gate, up, down);
  const GatedMlp gelu(device, {plain_norm(width), Activation::Gelu, plain_norm(width)}, gate, up, down);
  const Rows out = experts.apply(gelu.apply(silu.apply(random_rows(19, width, 0.01f))));
  return {out.row(0), out.row(out.count)};
}

std::vector<float> attention(const DevicePtr& device, int size, int key_bits, int value_bits) {
  AttentionSpec spec{6, 2, size, {{1.0f, 0.1f}}};
  if (key_bits == 16) spec.soft_cap = 2, spec.sinks.assign(6, 0.5f), spec.window = 9;
  const Attention layer(device, 0, spec);
  return three_passes(std::make_shared<KvCache>(device, std::vector<CacheShape>{{2, size, key_bits, value_bits, false}}), nullptr,
                      [&](int rows, const Batch& batch) { return layer.apply(random_rows(rows, 10 * size, 0.01f), batch); });
}

std::vector<float> latent_attention(const DevicePtr& device, int rank, int bits) {
  const LatentAttention layer(device, 0, 5, plain_norm(rank), {{1.0f, 0.1f}, 1, {}, true, rank}, 0.1f);
  return three_passes(std::make_shared<KvCache>(device, std::vector<CacheShape>{{1, rank + 4, 0, bits, false}}), nullptr, [&](int rows, const Batch& batch) {
    const Rows queries = random_rows(rows, 5 * (rank + 4), 0.01f);
    return layer.apply(queries, random_rows(rows, rank + 4, 0.01f), batch);
  });
}

std::vector<float> delta_net(const DevicePtr& device, int key_size, int value_size) {
  const DeltaShape shape(2, 4, key_size, value_size, 4);
  const int channels = 4 * (key_size + value_size);
  const Rows taps = random_rows(channels, 4, 0.005f);
  const DeltaNet layer(device, 0, shape, {taps.row(0), taps.row(channels)}, std::vector<float>(4, -0.3f),
                       std::vector<float>(4, 0.1f), plain_norm(value_size));
  return three_passes(std::make_shared<KvCache>(device, std::vector<CacheShape>{}), std::make_shared<RecurrentState>(device, 1, shape),
                      [&](int rows, const Batch& batch) {
                        return layer.apply(random_rows(rows, channels + 4 * value_size + 8, 0.01f), batch);
                      });
}

void check_top_k(const DevicePtr& device) {
  std::vector<float> values(1000, 0.5f);
  values[3] = values[700] = NAN, values[701] = 2, values[999] = 3, values[64] = 1;
  expect(top_k(values.data(), 1000, 3) == std::vector<int64_t>{999, 701, 64}, device, "top k");
}

int main() {
  const auto portable = std::make_shared<Device>("portable", 1);
  for (const std::string& name : instruction_sets()) {
    const auto device = std::make_shared<Device>(name, 3);
    check_top_k(device);
    for (const std::string& type : weight_types()) check_products(device, type);
    const auto compare = [&](const char* what, auto run, auto... sizes) {
      random_bits.seed(2);
      const std::vector<float> ours = run(device, sizes...);
      random_bits.seed(2);
      const std::vector<float> wanted = run(portable, sizes...);
      for (size_t i = 0; i < ours.size(); i++) expect(std::fabs(ours[i] - wanted[i]) < 2e-4f, device, what);
    };
    compare("MLP or experts", mlp_and_experts);
    for (const auto& [size, keys, values] : {std::tuple{64, 16, 16}, {10, 16, 8}, {40, 8, 4}, {64, 4, 16}}) {
      compare("attention", attention, size, keys, values);
      compare("latent attention", latent_attention, size, keys);
      compare("delta net", delta_net, size, size + values);
    }
    std::printf("checked %s\n", name.c_str());
  }
  return failures != 0;
}
