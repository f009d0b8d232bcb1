// The arithmetic of spec/drafters/recycling.py and ngram_evidence.py.
#pragma once

#include "ratings.h"
#include "suffix_index.h"

namespace spec {

// How often a context was seen, and the mean chance of the likeliest tokens after it.
using Recalled = std::pair<int, Ratings>;
constexpr int kRecycledTokens = 6;

// With one more visit, at which these were the best logits. The first must be finite.
Recalled revisited(Recalled recalled, Ratings logits);

// For any candidate; five for the sequence's own matches; five for the corpus's; one for each order of recycling.
using EvidenceWeights = std::array<double, 13>;

// Each token's, against none being right.
Ratings ngram_log_odds(const Followers& own, const Followers& corpus, const std::array<Recalled, 2>& recycled,
                       const EvidenceWeights& weights);
Ratings ngram_confidences(const Followers& own, const Followers& corpus, const std::array<Recalled, 2>& recycled,
                          const EvidenceWeights& weights);

}  // namespace spec
