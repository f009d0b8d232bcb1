#include "batch.h"

namespace spec {
namespace {

std::vector<Batch::Context> contexts_of(int committed, const std::vector<int>& parents) {
  std::vector<Batch::Context> all;
  for (int row = 0; row < static_cast<int>(parents.size()); row++) {
    require(parents[row] >= -1 && parents[row] < row, "a row must come after its parent");
    Batch::Context context = parents[row] < 0 ? Batch::Context{committed, {}} : all[parents[row]];
    if (context.direct == committed + row) context.direct++;
    else context.tail.push_back(committed + row);
    all.push_back(std::move(context));
  }
  return all;
}

}  // namespace

Batch::Batch(const std::vector<Span>& spans) {
  for (const auto& [cache, committed, parents, fresh, positions, recurrent] : spans) {
    const int pending = static_cast<int>(parents.size()), first_row = static_cast<int>(contexts.size());
    require(cache && committed >= 0 && committed < 1 << 30 && fresh > 0 && fresh <= pending, "a span is out of range");
    require(positions.empty() || positions.size() == static_cast<size_t>(fresh), "the positions do not fit the rows");
    const std::vector<Context> all = contexts_of(committed, parents);
    contexts.insert(contexts.end(), all.end() - fresh, all.end());

    Sequence sequence{cache, first_row, fresh, committed, committed + pending - fresh, {}};
    if (recurrent) sequence.walk.emplace(std::get<0>(*recurrent), parents, fresh, std::get<1>(*recurrent), std::get<2>(*recurrent));
    for (const Sequence& other : sequences)
      require(other.cache != cache && !(other.walk && sequence.walk && other.walk->state == sequence.walk->state),
              "a sequence is in the pass twice");
    sequences.push_back(std::move(sequence));

    for (int row = 0; row < fresh; row++) {
      const int in_text = contexts[first_row + row].length() - 1;
      positions_.push_back(positions.empty() ? Position{in_text, in_text, in_text} : positions[row]);
    }
  }
}

const Rotations& Batch::rotations(const Rope& rope) const {
  for (const Rotations& known : rotations_)
    if (known.rope.fields() == rope.fields()) return known;
  return rotations_.emplace_back(rope, positions_);
}

}  // namespace spec
