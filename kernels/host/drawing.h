// Keyed draws among a row's best tokens, which come best first.
#pragma once

#include <optional>

#include "ratings.h"

namespace spec {

// The token that top-p, min-p, temperature and Gumbel-max give in spec/engine/candidates.py. There may be `unseen` more
// candidates, with logits of at most `ceiling`. It gives nothing if those, or numpy's rounding, could change the token.
std::optional<int64_t> settled_draw(uint64_t key, const Ratings& best, int64_t unseen, double ceiling, double top_p,
                                    double min_p, double temperature);

// Each token's chance of being drawn with this key, if the true logits stray from these by about `spread`.
// It is empty unless the first logit is finite.
Ratings draw_chances(uint64_t key, Ratings logits, double temperature, double log_min_p, double spread);

}  // namespace spec
