// Rope, and its angles at some positions.
#pragma once

#include <array>
#include <cmath>
#include <tuple>
#include <vector>

namespace spec {

// spec/kernels/operations.py explains the fields. With no frequencies it turns nothing.
struct Rope {
  std::vector<float> frequencies;
  float magnitude = 1;
  std::vector<int> axes;
  bool adjacent_pairs = false;
  int first_channel = 0;

  int pairs() const { return static_cast<int>(frequencies.size()); }
  bool fits(int head_size) const {
    for (const int axis : axes)
      if (axis < 0 || axis > 2) return false;
    return (axes.empty() || axes.size() == frequencies.size()) && first_channel >= 0 && first_channel <= head_size - 2 * pairs();
  }
  auto fields() const { return std::tie(frequencies, magnitude, axes, adjacent_pairs, first_channel); }
};

using Position = std::array<int, 3>;  // time, row and column, which differ only inside an image

class Rotations {
 public:
  Rotations(const Rope& rope, const std::vector<Position>& positions) : rope(rope), table_(positions.size() * 2 * rope.pairs()) {
    const int pairs = rope.pairs();
    for (size_t row = 0; row < positions.size(); row++) {
      float *cosine = table_.data() + row * 2 * pairs, *sine = cosine + pairs;
      for (int pair = 0; pair < pairs; pair++) {
        const float angle = static_cast<float>(positions[row][rope.axes.empty() ? 0 : rope.axes[pair]]) * rope.frequencies[pair];
        cosine[pair] = std::cos(angle) * rope.magnitude;
        sine[pair] = std::sin(angle) * rope.magnitude;
      }
    }
  }

  void apply(int row, float* head) const {
    const int pairs = rope.pairs();
    const float *cosine = table_.data() + static_cast<size_t>(row) * 2 * pairs, *sine = cosine + pairs;
    const auto turn = [&](int pair, float& a, float& b) {
      const float turned = a * cosine[pair] - b * sine[pair];
      b = a * sine[pair] + b * cosine[pair];
      a = turned;
    };
    float* channels = head + rope.first_channel;
    if (rope.adjacent_pairs) for (int pair = 0; pair < pairs; pair++) turn(pair, channels[2 * pair], channels[2 * pair + 1]);
    else for (int pair = 0; pair < pairs; pair++) turn(pair, channels[pair], channels[pairs + pair]);
  }

  const Rope rope;

 private:
  std::vector<float> table_;  // [row][cosine, sine][pairs]
};

}  // namespace spec
