#include "drawing.h"

#include <algorithm>
#include <cmath>

#include "noise.h"

namespace spec {
namespace {

// Far more than float32 exponentials and their pairwise sum can be off by, as a share.
constexpr double kRounding = 2e-5;
// Under this, a scaled logit cannot win, whatever its noise.
constexpr double kHopeless = -100;

// How many of the tokens it takes to hold `mass`; one more than there are if they do not.
size_t fewest_holding(const std::vector<double>& totals, double mass) {
  return std::lower_bound(totals.begin(), totals.end(), mass) - totals.begin() + 1;
}

}  // namespace

std::optional<int64_t> settled_draw(uint64_t key, const Ratings& best, int64_t unseen, double ceiling, double top_p,
                                    double min_p, double temperature) {
  if (best.empty()) return std::nullopt;
  const float largest = static_cast<float>(best[0].value);
  // The first `surely` tokens pass the cuts, and none after the first `possibly`.
  size_t surely = best.size(), possibly = best.size() + 1;
  if (top_p < 1) {
    std::vector<double> totals;
    totals.reserve(best.size());
    double total = 0;
    for (const Rating& each : best) totals.push_back(total += std::exp(static_cast<float>(each.value) - largest));
    const double hidden = unseen ? static_cast<double>(unseen) * std::exp(ceiling - largest) : 0;
    surely = fewest_holding(totals, top_p * total * (1 - kRounding));
    possibly = fewest_holding(totals, top_p * (total + hidden) * (1 + kRounding));
  }
  const float least = min_p > 0 ? largest + static_cast<float>(std::log(min_p)) : -HUGE_VALF;
  if (possibly > best.size() && unseen && ceiling >= least) return std::nullopt;

  size_t winner = 0;
  double winning = -HUGE_VAL;
  for (size_t i = 0; i < std::min(possibly, best.size()) && best[i].value >= least; i++) {
    const double scaled = std::max((best[i].value - largest) / temperature, kHopeless);
    const double score = static_cast<float>(scaled) + keyed_gumbel(key, best[i].token);
    if (score > winning) winner = i, winning = score;
  }
  if (winner >= surely) return std::nullopt;
  return best[winner].token;
}

Ratings draw_chances(uint64_t key, Ratings logits, double temperature, double log_min_p, double spread) {
  if (logits.empty() || !std::isfinite(logits[0].value)) return {};
  double best = logits[0].value;
  if (temperature != 0) {
    // The target's cut-off falls somewhere near the drafter's, so tokens past it fade out.
    const double cut = best + log_min_p;
    best = -HUGE_VAL;
    for (auto& [token, value] : logits) {
      value += std::min(value - cut, 0.0) + temperature * keyed_gumbel(key, token);
      best = std::max(best, value);
    }
  }
  for (Rating& each : logits) each.value = std::exp((each.value - best) / spread);
  logits.divide(logits.sum());
  return logits;
}

}  // namespace spec
