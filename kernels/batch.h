#pragma once

#include <list>
#include <optional>
#include <tuple>

#include "kv_cache.h"
#include "recurrent_state.h"

namespace spec {

// One sequence's part of a pass. spec/kernels/backend.py explains the fields.
using RecurrentSpan = std::tuple<std::shared_ptr<RecurrentState>, bool, Snapshots>;
using Span = std::tuple<std::shared_ptr<KvCache>, int, std::vector<int>, int, std::vector<Position>,
                        std::optional<RecurrentSpan>>;

// What every layer needs to know about a pass's rows: their seats, contexts and rotations.
struct Batch {
  explicit Batch(const std::vector<Span>& spans);

  struct Sequence {
    std::shared_ptr<KvCache> cache;
    int first_row, rows, committed, first_seat;
    std::optional<RecurrentWalk> walk;
  };
  struct Context {
    int direct;  // as in Query
    std::vector<int> tail;
    int length() const { return direct + static_cast<int>(tail.size()); }
  };

  // The first layer that uses a rope works its angles out. The caller holds the device's mutex.
  const Rotations& rotations(const Rope& rope) const;

  std::vector<Sequence> sequences;
  std::vector<Context> contexts;  // one for each row

 private:
  std::vector<Position> positions_;
  mutable std::list<Rotations> rotations_;
};

}  // namespace spec
