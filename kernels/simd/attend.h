// Attention over one chunk of positions, for queries that share a key/value head.
//
// A score is an exact sum, whichever seat holds the key. Scores are then put in the order of the query's
// positions, and its weights are rounded and summed exactly for each 64 of those. So a node of a tree gets
// the bits that it would get as the end of a chain.
#pragma once

#include "simd/pair_product.h"
#include "simd/pages.h"
#include "simd/rowwise.h"

namespace spec {
namespace {

// The floor keeps negligible weights, and their products, clear of slow subnormal numbers.
constexpr float kLeastExponent = -64;

// 2^x within 4e-6 of itself, for x up to 0. It keeps NaN.
SPEC_INLINE Floats power_of_two(Floats x) {
  x = maximum(splat(kLeastExponent), x);
  // Beside 1.5 * 2^23 a float's last place is 1, so the sum's low bits are the result's exponent.
  constexpr float rounder = 0x1.8p23f + 127;
  const Floats whole = add(x, splat(rounder)), rest = add(x, mul_add(whole, splat(-1.0f), splat(rounder)));
  Floats series = splat(9.5828522e-3f);
  SPEC_UNROLL for (const float term : {5.5906426e-2f, 2.4024099e-1f, 6.9312419e-1f, 1.0f}) series = mul_add(series, rest, splat(term));
  return mul(series, as_floats(shift_left(as_words(whole), 23)));
}

// cap * tanh(x / cap) is 2 * cap * sigmoid(2x / cap) - cap.
void cap_softly(float* scores, int length, float cap) {
  for (int i = 0; i < length; i += kLanes)
    store(scores + i, add(gated(splat(2 * cap), mul(load(scores + i), splat(2 / cap))), splat(-cap)));
}

SPEC_INLINE int lesser(int a, int b) { return a < b ? a : b; }
SPEC_INLINE int greater(int a, int b) { return a > b ? a : b; }
SPEC_INLINE int page_start(int position) { return position / kPagePositions * kPagePositions; }
SPEC_INLINE int seat_of(const Query& query, int position) { return position < query.direct ? position : query.tail[position - query.direct]; }

struct Positions {
  int first, end;
  SPEC_INLINE bool empty() const { return first >= end; }
};

SPEC_INLINE Positions seen_by(const Query& query, Positions within) {
  return {greater(query.first, within.first), lesser(query.direct + query.tail_length, within.end)};
}

class Chunk {
 public:
  Chunk(const AttentionTask& task, int index, float* out) : task_(task), out_(out), out_stride_(task.width + kSoftmaxFloats) {
    const Positions whole{index * kChunkPositions, (index + 1) * kChunkPositions};
    span_ = {whole.end, whole.first};
    for (int q = 0; q < task.count; q++) {
      const Query& query = task.queries[q];
      continues_ |= query.direct > whole.end;
      if (const Positions seen = seen_by(query, whole); !seen.empty())
        span_ = {lesser(span_.first, page_start(seen.first)), greater(span_.end, seen.end)};
    }
  }

  void attend() const {
    std::memset(out_, 0, sizeof(float) * task_.count * out_stride_);
    if (span_.empty()) return;
    for (int q = 0; q < task_.count; q++) task_.scales[q] = task_.queries[q].scale;
    const int seats = end_of_seats(span_);
    for (int first = span_.first; first < seats; first += kPagePositions) {
      const int next = first + kPagePositions;
      score(first, lesser(kPagePositions, seats - first), next < seats ? keys(next) : values(span_.first));
    }
    for (int q = 0; q < task_.count; q++) weigh(q);
    for (int first = span_.first; first < span_.end; first += kPagePositions) {
      const int next = first + kPagePositions;
      blend(first, next < span_.end ? values(next) : continues_ ? keys(next) : values(first));
    }
  }

 private:
  SPEC_INLINE bool latent() const { return task_.keys.bits == 0; }
  SPEC_INLINE const uint8_t* head_at(int seat) const { return task_.pages[seat / kPagePositions] + task_.head_offset; }
  SPEC_INLINE PagePart values(int seat) const { return {head_at(seat) + task_.keys.bytes * kPagePositions, task_.values}; }
  SPEC_INLINE PagePart keys(int seat) const { return latent() ? values(seat) : PagePart{head_at(seat), task_.keys}; }
  // Scratch starts at the span's first seat.
  SPEC_INLINE float* scores_of(int q) const { return task_.scores + static_cast<size_t>(q) * task_.stride; }

  int end_of_seats(Positions within) const {
    int end = within.first;
    for (int q = 0; q < task_.count; q++)
      if (const Positions seen = seen_by(task_.queries[q], within); !seen.empty()) end = greater(end, seat_of(task_.queries[q], seen.end - 1) + 1);
    return end;
  }

  void score(int first, int seats, const PagePart& next) const {
    const int size = task_.values.size, strip = size * kStrip, at = first - span_.first;
    const int columns = (seats + kBlockInputs - 1) / kBlockInputs * kBlockInputs;
    alignas(64) float steps[kPagePositions];
    keys(first).steps(steps);
    PairProduct product{task_.codes, static_cast<size_t>(size), nullptr, static_cast<size_t>(strip), size / 2, nullptr, false,
                        task_.scores + at, static_cast<size_t>(task_.stride), 0, task_.scales, steps};
    if (!latent()) {
      product.b = key_codes(keys(first), steps, columns, task_.widened);
      multiply_pairs(product, task_.count, seats, next.upcoming());
    } else {
      // Few strips at a time, so that they are still in L1 when they are multiplied.
      constexpr int together = kPairColumns > kStrip ? kPairColumns : kStrip;
      const int16_t* latents = value_codes(values(first), steps, columns, size, task_.widened);
      int16_t* strips = task_.widened + kPagePositions * size;
      Upcoming part{next.start, next.upcoming().bytes * together / kPagePositions};
      product.b = strips;
      for (int seat = 0; seat < seats; seat += together, product.out += together, product.column_scales += together, part.next += part.bytes) {
        for (int each = 0; each < together; each += kStrip) latents_as_keys(latents, seat + each, size, strips + each * size);
        multiply_pairs(product, task_.count, together, part);
      }
    }
    values(first).steps(task_.value_steps + at);
  }

  // Turns a query's scores, by seat, into weights by position, which include the steps of their values.
  void weigh(int q) const {
    const Query& query = task_.queries[q];
    const Positions seen = seen_by(query, span_);
    if (seen.empty()) return;
    const int base = span_.first, first = seen.first - base, end = seen.end - base, tail = greater(seen.first, query.direct) - base;
    const int from = page_start(first), to = (end + kLanes - 1) / kLanes * kLanes;
    float* scores = scores_of(q);
    const float* steps = task_.value_steps;
    const auto fill_unseen = [&](float value) {
      for (int i = from; i < first; i++) scores[i] = value;
      for (int i = end; i < to; i++) scores[i] = value;
    };
    // Safe in place: a node's seat is never before its position.
    for (int i = tail; i < end; i++) scores[i] = scores[seat_of(query, base + i) - base];
    if (task_.soft_cap > 0) cap_softly(scores + from, to - from, task_.soft_cap);
    fill_unseen(scores[first]);
    Floats tops[2] = {load(scores + from), load(scores + to - kLanes)};
    for (int i = from; i + kLanes < to; i += 2 * kLanes)
      tops[0] = maximum(tops[0], load(scores + i)), tops[1] = maximum(tops[1], load(scores + i + kLanes));
    const float largest = lane_max(maximum(tops[0], tops[1]));
    for (int i = from; i < to; i += kLanes) store(scores + i, power_of_two(add(load(scores + i), splat(-largest))));
    fill_unseen(0.0f);
    const int direct = lesser(tail, end) / kLanes * kLanes;
    Floats total = splat(0.0f);
    for (int i = from; i < to; i += kLanes) {
      total = add(total, load(scores + i));
      if (i < direct) store(scores + i, mul(load(scores + i), load(steps + i)));
    }
    for (int i = greater(direct, first); i < end; i++) scores[i] *= steps[seat_of(query, base + i) - base];
    fill_unseen(0.0f);  // an unseen seat's step may be NaN
    for (int i = to; i % kPagePositions; i += kLanes) store(scores + i, splat(0.0f));
    *reinterpret_cast<Softmax*>(out_ + q * out_stride_ + task_.width) = {largest, lane_sum(total)};
  }

  // Rounds a query's weights of the page of positions from `first` on, and puts them by seat. Returns their step.
  float round_weights(int q, int first, int stride) const {
    const Query& query = task_.queries[q];
    const Positions seen = seen_by(query, {first, first + kPagePositions});
    int16_t* codes = task_.weights + q * stride;
    if (seen.empty() || stride > kPagePositions) std::memset(codes, 0, sizeof(int16_t) * stride);
    if (seen.empty()) return 0;
    const float* weights = scores_of(q) + first - span_.first;
    Floats sums[2] = {load(weights), load(weights + kLanes)};
    SPEC_UNROLL for (int v = 2; v < kPagePositions / kLanes; v++) sums[v % 2] = add(sums[v % 2], load(weights + v * kLanes));
    const float step = lane_sum(add(sums[0], sums[1])) * (1 / kLargestShort);
    const Floats inverse = splat(step > 0 ? 1 / step : 0.0f);
    SPEC_UNROLL for (int i = 0; i < kPagePositions; i += kLanes) store_shorts(codes + i, round_to_words(mul(load(weights + i), inverse)));
    for (int position = seen.end - 1; position >= greater(seen.first, query.direct); position--) {
      const int16_t code = codes[position - first];
      codes[position - first] = 0;
      codes[seat_of(query, position) - first] = code;
    }
    return step;
  }

  // Adds the values at one page of positions. Those of a tree's nodes may be seated in later pages.
  void blend(int first, const PagePart& next) const {
    const int seats = end_of_seats({first, first + kPagePositions}) - first, stride = page_start(seats + kPagePositions - 1);
    for (int q = 0; q < task_.count; q++) task_.scales[q] = round_weights(q, first, stride);
    for (int at = 0; at < seats; at += kPagePositions) {
      const int taken = lesser(kPagePositions, (seats - at + 3) / 4 * 4);
      const int16_t* codes = value_codes(values(first + at), task_.value_steps + first + at - span_.first, taken, task_.width, task_.widened);
      const PairProduct product{task_.weights + at, static_cast<size_t>(stride), codes, kPagePairs * kStripCodes, taken / 2, task_.sums, at > 0,
                                at + kPagePositions < seats ? nullptr : out_, out_stride_, static_cast<size_t>(task_.width), task_.scales, nullptr};
      multiply_pairs(product, task_.count, task_.width, next.upcoming());
    }
  }

  const AttentionTask& task_;
  float* out_;
  size_t out_stride_;
  Positions span_;          // that any query sees, from a page's start
  bool continues_ = false;  // in the next chunk
};

void attend(const AttentionTask& task, int chunk, float* out) { Chunk(task, chunk, out).attend(); }

void merge_chunk(float* sums, const float* added, int width) {
  Softmax& ours = *reinterpret_cast<Softmax*>(sums + width);
  const Softmax theirs = *reinterpret_cast<const Softmax*>(added + width);
  if (theirs.total == 0) return;
  if (ours.total == 0) ours.largest = theirs.largest;
  const float largest = ours.largest > theirs.largest ? ours.largest : theirs.largest;
  const Floats kept = power_of_two(splat(ours.largest - largest)), taken = power_of_two(splat(theirs.largest - largest));
  for (int i = 0; i < width; i += kLanes) store(sums + i, mul_add(load(added + i), taken, mul(load(sums + i), kept)));
  ours = {largest, ours.total * lane_max(kept) + theirs.total * lane_max(taken)};
}

}  // namespace
}  // namespace spec
