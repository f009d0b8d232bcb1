// The arithmetic of spec/drafters/recycling.py and ngram_evidence.py.
#pragma once

#include "ratings.h"
#include "suffix_index.h"

namespace spec {

constexpr int kRecycledTokens = 6;

// How often a context was seen, and the mean chance of the likeliest tokens after it.
struct Recalled {
  int visits = 0;
  Ratings chances;

  // Once more, and these were the best logits. The first must be finite.
  void visit(Ratings logits);
};
using Recycled = std::array<Recalled, 2>;  // by order

// For any candidate; five for the sequence's own matches; five for the corpus's; one for each order of recycling.
using EvidenceWeights = std::array<double, 13>;

// Each token's, against none being right.
Ratings ngram_log_odds(const Followers& own, const Followers& corpus, const Recycled& recycled,
                       const EvidenceWeights& weights);
Ratings ngram_confidences(const Followers& own, const Followers& corpus, const Recycled& recycled,
                          const EvidenceWeights& weights);

}  // namespace spec
