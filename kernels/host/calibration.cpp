#include "calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace spec {
namespace {

constexpr double kLeastConfidence = 1e-4;
constexpr double kLeastDoubt = 0.01;
constexpr double kLargestLogOdds = 30;

using Described = std::vector<std::pair<int64_t, Features>>;  // by token

// Of each guess, against all of them being wrong.
Ratings log_odds(Ratings guesses) {
  const double doubt = std::max(1 - guesses.sum(), 0.0) + kLeastDoubt;
  for (Rating& each : guesses) each.value = std::log((each.value + kLeastConfidence) / doubt);
  return guesses;
}

Ratings largest_of(Offers::const_iterator first, Offers::const_iterator end) {
  Ratings largest;
  for (; first != end; ++first)
    for (const auto& [token, value] : *first) {
      double& best = largest.of(token, value);
      best = std::max(best, value);
    }
  return largest;
}

Described describe(Offers offers) {
  if (offers.empty()) return {};
  for (Ratings& guesses : offers) guesses = log_odds(std::move(guesses));
  const Ratings &last = offers.back(), others = largest_of(offers.begin(), offers.end() - 1);
  Described described;
  described.reserve(last.size() + others.size());
  for (const auto& [token, odds] : last) described.push_back({token, {1, odds, 0, 0, 0}});
  for (const auto& [token, odds] : others) {
    if (const size_t index = last.find(token); index < last.size()) described[index].second[2] = std::log1p(std::exp(odds));
    else described.push_back({token, {0, 0, 0, 1, odds}});
  }
  return described;
}

Ratings chances_of(const Described& described, const Features& weights) {
  Ratings chances;
  chances.reserve(described.size());
  for (const auto& [token, features] : described) {
    const double score = std::inner_product(features.begin(), features.end(), weights.begin(), 0.0);
    chances.push_back({token, std::exp(std::min(score, kLargestLogOdds))});
  }
  chances.divide(1 + chances.sum());
  return chances;
}

}  // namespace

Ratings face_value(const Offers& offers) {
  Ratings chances = largest_of(offers.begin(), offers.end());
  chances.divide(std::max(1.0, chances.sum()));
  return chances;
}

Ratings offer_chances(const Offers& offers, const Features& weights) { return chances_of(describe(offers), weights); }

std::pair<Features, std::array<Features, kFeatures>> offer_derivatives(const std::vector<std::pair<Offers, int64_t>>& outcomes,
                                                                      const Features& weights) {
  Features gradient{};
  std::array<Features, kFeatures> curvature{};
  for (const auto& [offers, emitted] : outcomes) {
    const Described described = describe(offers);
    const Ratings chances = chances_of(described, weights);
    Features mean{};
    for (size_t index = 0; index < described.size(); index++) {
      const auto& [token, features] = described[index];
      const double chance = chances[index].value;
      for (int i = 0; i < kFeatures; i++) {
        gradient[i] += ((token == emitted) - chance) * features[i];
        mean[i] += chance * features[i];
        for (int j = 0; j < kFeatures; j++) curvature[i][j] += chance * features[i] * features[j];
      }
    }
    for (int i = 0; i < kFeatures; i++)
      for (int j = 0; j < kFeatures; j++) curvature[i][j] -= mean[i] * mean[j];
  }
  return {gradient, curvature};
}

}  // namespace spec
