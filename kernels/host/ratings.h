// A few tokens with a number each. In Python it is a dict, whose order it keeps.
#pragma once

#include <stddef.h>

#include <cstdint>
#include <vector>

namespace spec {

struct Rating {
  int64_t token;
  double value;
};

struct Ratings : std::vector<Rating> {
  // Its index, or `size()`.
  size_t find(int64_t token) const {
    size_t index = 0;
    while (index < size() && (*this)[index].token != token) index++;
    return index;
  }

  // A token that is new gets the value `initial`.
  double& of(int64_t token, double initial = 0) {
    const size_t index = find(token);
    if (index == size()) push_back({token, initial});
    return (*this)[index].value;
  }

  double sum() const {
    double total = 0;
    for (const Rating& each : *this) total += each.value;
    return total;
  }

  void divide(double divisor) {
    for (Rating& each : *this) each.value /= divisor;
  }
};

}  // namespace spec
