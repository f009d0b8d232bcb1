#include "ngram_evidence.h"

#include <algorithm>
#include <cmath>

namespace spec {
namespace {

constexpr double kLeastChance = 0.02;
constexpr double kSharpness = 1.4;  // the best token is emitted more often than its probability says
constexpr int kMostVisits = 16;     // older ones fade after this many
constexpr double kVotePower = 1.6;  // of a match's length

void add_matches(Ratings& scores, const Followers& followers, const double* weights) {
  Ratings votes, longest;
  double best = 1;
  for (const auto& [token, length] : followers) {
    votes.of(token) += std::pow(length, kVotePower);
    double& own = longest.of(token);
    own = std::max<double>(own, length);
    best = std::max(best, own);
  }
  const double matched = weights[0], single = weights[1], per_log_length = weights[2], per_share = weights[3],
               per_log_lag = weights[4], total = votes.sum();
  for (const auto& [token, length] : longest) {
    double score = matched + per_share * votes.of(token) / total + (length == 1 ? single : 0.0);
    score += per_log_length * std::log(length) + per_log_lag * (std::log(best) - std::log(length));
    scores.of(token) += score;
  }
}

}  // namespace

void Recalled::visit(Ratings logits) {
  const double best = logits.at(0).value;
  for (Rating& each : logits) each.value = std::exp(kSharpness * (each.value - best));
  const double total = logits.sum();

  visits = std::min(visits + 1, kMostVisits);
  for (Rating& each : chances) each.value -= each.value / visits;
  for (const auto& [token, odds] : logits)
    if (odds > kLeastChance * total) chances.of(token) += odds / total / visits;
  const auto less_likely = [](const Rating& a, const Rating& b) { return a.value < b.value; };
  while (chances.size() > kRecycledTokens) chances.erase(std::min_element(chances.begin(), chances.end(), less_likely));
}

Ratings ngram_log_odds(const Followers& own, const Followers& corpus, const Recycled& recycled,
                       const EvidenceWeights& weights) {
  Ratings scores;
  add_matches(scores, own, &weights[1]);
  add_matches(scores, corpus, &weights[6]);
  for (size_t order = 0; order < recycled.size(); order++) {
    const auto& [visits, chances] = recycled[order];
    const double trust = weights[11 + order] * std::log1p(visits);
    for (const auto& [token, chance] : chances) scores.of(token) += trust * chance;
  }
  for (Rating& each : scores) each.value += weights[0];
  return scores;
}

Ratings ngram_confidences(const Followers& own, const Followers& corpus, const Recycled& recycled,
                          const EvidenceWeights& weights) {
  Ratings odds = ngram_log_odds(own, corpus, recycled, weights);
  for (Rating& each : odds) each.value = std::exp(each.value);
  odds.divide(1 + odds.sum());
  return odds;
}

}  // namespace spec
