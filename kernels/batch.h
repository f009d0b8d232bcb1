#pragma once

#include <array>
#include <optional>
#include <tuple>

#include "kv_cache.h"
#include "recurrent_state.h"

namespace spec {

// One sequence's part of a pass. spec/kernels/backend.py explains the fields.
using RecurrentSpan = std::tuple<std::shared_ptr<RecurrentState>, bool, Snapshots>;
using Span = std::tuple<std::shared_ptr<KvCache>, int, std::vector<int>, int, std::vector<std::array<int, 3>>,
                        std::optional<RecurrentSpan>>;

// What every layer needs to know about a pass's rows: their slots, contexts and rotations.
struct Batch {
  // `axes` says which of a row's three positions turns each pair. It may be empty if no span has positions.
  Batch(const std::vector<Span>& spans, const std::vector<float>& frequencies, float magnitude,
        const std::vector<int>& axes = {});

  struct Sequence {
    std::shared_ptr<KvCache> cache;
    int first_row, rows, first_slot;
    std::optional<RecurrentWalk> walk;

    // The extra line keeps the queries' scores out of each other's cache sets.
    int score_stride() const { return static_cast<int>(round_up(first_slot + rows, kPagePositions)) + 16; }
  };
  struct Context {
    int direct;  // as in Query
    std::vector<int> tail;
  };

  Rotation rotation(int row) const { return {rotations.data() + static_cast<size_t>(row) * 2 * pairs, pairs}; }

  std::vector<Sequence> sequences;
  std::vector<Context> contexts;  // one for each row
  int pairs;
  std::vector<float> rotations;  // [row][cosine, sine][pairs]
};

}  // namespace spec
