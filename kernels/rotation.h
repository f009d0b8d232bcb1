// Rope at one position.
#pragma once

#include <cmath>

namespace spec {

// `table` is [cosine, sine][pairs].
inline void set_angle(float* table, int pairs, int pair, float angle, float magnitude) {
  table[pair] = std::cos(angle) * magnitude;
  table[pairs + pair] = std::sin(angle) * magnitude;
}

struct Rotation {
  const float* table;
  int pairs;

  // Turns the first 2 * pairs channels. Each goes with its neighbour, or else with its match in their other half.
  void apply(float* channels, bool adjacent_pairs) const {
    const float *cosine = table, *sine = table + pairs;
    const auto turn = [&](int pair, float& a, float& b) {
      const float turned = a * cosine[pair] - b * sine[pair];
      b = a * sine[pair] + b * cosine[pair];
      a = turned;
    };
    if (adjacent_pairs) for (int pair = 0; pair < pairs; pair++) turn(pair, channels[2 * pair], channels[2 * pair + 1]);
    else for (int pair = 0; pair < pairs; pair++) turn(pair, channels[pair], channels[pairs + pair]);
  }
};

}  // namespace spec
