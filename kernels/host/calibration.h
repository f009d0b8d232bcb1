// The model that spec/adaptive/calibration.py fits: a softmax over the offered tokens and "none of them".
#pragma once

#include <array>
#include <utility>

#include "ratings.h"

namespace spec {

// For a token that the last drafter rated: a bias, the slope of its log-odds, and of the others' support.
// For one that it did not: a bias, and the slope of the others' log-odds.
constexpr int kFeatures = 5;
using Features = std::array<double, kFeatures>;
// Each drafter's confidences after one node. The last has the most say, since it could see what the others offered.
using Offers = std::vector<Ratings>;

// With no model: each token's largest confidence, scaled down if those add up to over 1.
Ratings face_value(const Offers& offers);

Ratings offer_chances(const Offers& offers, const Features& weights);

// The log-likelihood's gradient by the weights, and minus its Hessian. An outcome is offers, and the token that came.
std::pair<Features, std::array<Features, kFeatures>> offer_derivatives(const std::vector<std::pair<Offers, int64_t>>& outcomes,
                                                                      const Features& weights);

}  // namespace spec
