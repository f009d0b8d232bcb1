// Attention over one chunk of positions, for queries that share a key/value head.
//
// A score is an exact sum, whichever seat holds the key. Scores are then put in the order of the query's
// positions for the softmax, whose weights are rounded, so that the sum of values is exact too. A node of a tree
// therefore gets the bits that it would get as the end of a chain.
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
  const Floats whole = add(x, splat(rounder)), rest = subtract(x, subtract(whole, splat(rounder)));
  Floats series = mul_add(splat(9.5840734e-3f), rest, splat(5.5906495e-2f));
  series = mul_add(mul_add(mul_add(series, rest, splat(0.24024069f)), rest, splat(0.6931242f)), rest, splat(1.0f));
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
  Chunk(const AttentionTask& task, int index, float* out)
      : task_(task), out_(out), out_stride_(task.width + kSoftmaxFloats), whole_{index * kChunkPositions, (index + 1) * kChunkPositions} {
    seats_ = {whole_.end, whole_.first};
    for (int q = 0; q < task.count; q++) {
      const Query& query = task.queries[q];
      continues_ |= query.direct > whole_.end;
      if (const Positions seen = seen_by(query, whole_); !seen.empty())
        seats_ = {lesser(seats_.first, page_start(seen.first)), greater(seats_.end, seat_of(query, seen.end - 1) + 1)};
    }
  }

  void attend() const {
    for (int first = seats_.first; first < seats_.end; first += kPagePositions) {
      const int next = first + kPagePositions;
      score(first, next < seats_.end ? keys(next) : values(seats_.first));
    }
    for (int first = seats_.first; first < seats_.end; first += kPagePositions) values(first).steps(task_.steps + task_.stride + first - seats_.first);
    for (int q = 0; q < task_.count; q++) weigh(q);
    if (seats_.empty()) return;
    for (int first = seats_.first; first < seats_.end; first += kPagePositions) {
      const int next = first + kPagePositions;
      blend(first, next < seats_.end ? values(next) : continues_ ? keys(whole_.end) : values(first));
    }
    for (int q = 0; q < task_.count; q++) {
      const Floats scale = splat(task_.scales[q]);
      for (float *sums = out_ + q * out_stride_, *end = sums + task_.width; sums < end; sums += kLanes) store(sums, mul(to_floats(load_words(sums)), scale));
    }
  }

 private:
  SPEC_INLINE bool latent() const { return task_.keys.bits == 0; }
  SPEC_INLINE const uint8_t* head_at(int seat) const { return task_.pages[seat / kPagePositions] + task_.head_offset; }
  SPEC_INLINE PagePart values(int seat) const { return {head_at(seat) + task_.keys.bytes * kPagePositions, task_.values}; }
  SPEC_INLINE PagePart keys(int seat) const { return latent() ? values(seat) : PagePart{head_at(seat), task_.keys}; }

  void score(int first, const PagePart& next) const {
    const int size = task_.values.size, at = first - seats_.first, seats = lesser(kPagePositions, seats_.end - first);
    const int columns = (seats + kBlockInputs - 1) / kBlockInputs * kBlockInputs;
    float* steps = task_.steps + at;
    keys(first).steps(steps);
    const size_t depth = size / 2;
    PairProduct product{task_.codes, 2 * depth, nullptr, depth * kStripCodes, task_.scores + at, static_cast<size_t>(task_.stride), depth, false};
    if (!latent()) {
      // The values' own page is not due for a while, but their scales are.
      for (int block = 0; block < task_.values.scales; block++) prefetch(values(first).scales(block), 0), prefetch(values(first).scales(block), 64);
      product.b = key_codes(keys(first), steps, columns, task_.widened);
      return multiply_pairs(product, task_.count, seats, next.upcoming());
    }
    // Few strips at a time, so that they are still in L1 when they are multiplied.
    constexpr int together = kPairColumns > kStrip ? kPairColumns : kStrip;
    const int16_t* latents = value_codes(values(first), steps, columns, size, task_.widened);
    int16_t* strips = task_.widened + kPagePositions * size;
    Upcoming part{next.start, next.upcoming().bytes * together / kPagePositions};
    product.b = strips;
    for (int seat = 0; seat < seats; seat += together, product.c += together, part.next += part.bytes) {
      for (int each = 0; each < together; each += kStrip) latents_as_keys(latents, seat + each, size, strips + each * size);
      multiply_pairs(product, task_.count, together, part);
    }
  }

  // Turns a query's scores into weights, which include the steps of their values. Both are by seat.
  void weigh(int q) const {
    const Query query = task_.queries[q];
    const Positions seen = seen_by(query, whole_);
    Softmax& softmax = *reinterpret_cast<Softmax*>(out_ + q * out_stride_ + task_.width);
    int16_t* weights = task_.weights + q * task_.stride;
    const int base = seats_.first, length = page_start(seats_.end - base + kPagePositions - 1);
    if (seen.empty()) {
      if (!seats_.empty()) std::memset(weights, 0, sizeof(int16_t) * length);
      softmax.total = task_.scales[q] = 0;
      return;
    }
    // From here on, seats and positions count from `base`. Between the edges, they are the same, and all are seen.
    const int first = seen.first - base, end = seen.end - base, tail = lesser(greater(seen.first, query.direct) - base, end);
    const int from = first / kLanes * kLanes, to = (end + kLanes - 1) / kLanes * kLanes;
    const int edge = (first + kLanes - 1) / kLanes * kLanes, last_edge = greater(edge, tail / kLanes * kLanes);
    const auto seat = [&](int position) { return seat_of(query, base + position) - base; };
    const auto is_seen = [&](int position) { return position >= first && position < end; };
    const int32_t* scores = task_.scores + q * task_.stride;
    const float *key_steps = task_.steps, *value_steps = key_steps + task_.stride;
    float* odds = task_.odds;

    for (int i = edge; i < last_edge; i += kLanes) store(odds + i, mul(to_floats(load_words(scores + i)), load(key_steps + i)));
    const auto score_at_edge = [&](int i) {
      const int own = seat(is_seen(i) ? i : first);
      odds[i] = static_cast<float>(scores[own]) * key_steps[own];
    };
    for (int i = from; i < edge; i++) score_at_edge(i);
    for (int i = last_edge; i < to; i++) score_at_edge(i);
    float scale = query.scale;
    if (task_.soft_cap > 0) {
      for (int i = from; i < to; i += kLanes) store(odds + i, mul(load(odds + i), splat(scale)));
      cap_softly(odds + from, to - from, task_.soft_cap), scale = 1;
    }
    Floats tops[2] = {load(odds + from), load(odds + to - kLanes)};
    for (int i = from; i + kLanes < to; i += 2 * kLanes) tops[0] = maximum(tops[0], load(odds + i)), tops[1] = maximum(tops[1], load(odds + i + kLanes));
    const float largest = lane_max(maximum(tops[0], tops[1])) * scale;

    Floats total = splat(0.0f), sum = total, top = total;
    const auto odds_at = [&](int i) { return power_of_two(mul_add(load(odds + i), splat(scale), splat(-largest))); };
    const auto add_up = [&](int i, Floats own, Floats steps) {
      const Floats weight = mul(own, steps);
      total = add(total, own), sum = add(sum, weight), top = maximum(top, weight);
      store(odds + i, weight);
    };
    const auto add_up_edge = [&](int i) {
      float shown[kLanes], steps[kLanes];
      for (int lane = 0; lane < kLanes; lane++) shown[lane] = is_seen(i + lane), steps[lane] = is_seen(i + lane) ? value_steps[seat(i + lane)] : 0;
      add_up(i, mul(odds_at(i), load(shown)), load(steps));
    };
    if (from < edge) add_up_edge(from);
    for (int i = edge; i < last_edge; i += kLanes) add_up(i, odds_at(i), load(value_steps + i));
    for (int i = last_edge; i < to; i += kLanes) add_up_edge(i);
    softmax.largest = largest, softmax.total = lane_sum(total);

    const float step = task_.scales[q] = step_for(lane_max(top), lane_sum(sum), kChunkPositions);
    const Floats inverse = splat(step > 1e-30f ? 1 / step : 0.0f);
    if (from > 0) std::memset(weights, 0, sizeof(int16_t) * from);
    for (int i = from; i < to; i += kLanes) store_shorts(weights + i, round_to_words(mul(load(odds + i), inverse)));
    if (to < length) std::memset(weights + to, 0, sizeof(int16_t) * (length - to));
    // Safe in place: a node's seat is never before its position.
    for (int i = end - 1; i >= tail; i--) {
      const int16_t weight = weights[i];
      weights[i] = 0, weights[seat(i)] = weight;
    }
  }

  void blend(int first, const PagePart& next) const {
    const int at = first - seats_.first, seats = lesser(kPagePositions, (seats_.end - first + 3) / 4 * 4);
    const int16_t* codes = value_codes(values(first), task_.steps + task_.stride + at, seats, task_.width, task_.widened);
    const PairProduct product{task_.weights + at, static_cast<size_t>(task_.stride), codes, kPagePairs * kStripCodes,
                              reinterpret_cast<int32_t*>(out_), out_stride_, static_cast<size_t>(seats / 2), at > 0};
    multiply_pairs(product, task_.count, task_.width, next.upcoming());
  }

  const AttentionTask& task_;
  float* out_;  // whose sums are integers until the end
  size_t out_stride_;
  Positions whole_;
  Positions seats_;         // that any query sees, from a page's start. Scratch starts there too.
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
