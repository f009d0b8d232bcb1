// Counter-based random numbers: SplitMix64, started from a key, with the token as its counter.
#pragma once

#include <cmath>
#include <cstdint>

namespace spec {

// Strictly between 0 and 1.
inline double keyed_uniform(uint64_t key, int64_t token) {
  uint64_t bits = key + static_cast<uint64_t>(token) * 0x9E3779B97F4A7C15u;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
  return (static_cast<double>((bits ^ bits >> 31) >> 12) + 0.5) * 0x1p-52;
}

inline double keyed_gumbel(uint64_t key, int64_t token) { return -std::log(-std::log(keyed_uniform(key, token))); }

}  // namespace spec
