// Attention for queries that share a key/value head.
//
// A score is its own sum, whichever seat holds the key. Scores are then put in the order of the
// query's logical positions, and both later sums run in that order. So a node of a tree gets the
// bits that it would get as the end of a chain.
#pragma once

#include "simd/float_product.h"
#include "simd/rowwise.h"

namespace spec {
namespace {

SPEC_INLINE const uint8_t* keys_of(const AttentionTask& task, int page) { return task.pages[page] + task.head_offset; }

SPEC_INLINE const uint8_t* values_of(const AttentionTask& task, int page) {
  return keys_of(task, page) + task.keys.bytes * kPagePositions;
}

SPEC_INLINE ptrdiff_t bytes_between(const void* from, const void* to) {
  return static_cast<ptrdiff_t>(reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from));
}

// Expands one vector of a quantized entry's bytes. With 4 bits, the high nibbles go to `out + 16 * stride`.
template <int Bits>
SPEC_INLINE void expand(const uint8_t* codes, Floats scale, float* out, int stride) {
  if constexpr (Bits == 8) {
    store(out, mul(load(reinterpret_cast<const int8_t*>(codes)), scale));
  } else {
    const Words both = widen(codes), zero = splat_word(-8);
    store(out, mul(to_floats(add(mask(both, 15), zero)), scale));
    store(out + 16 * stride, mul(to_floats(add(shift_right(both, 4), zero)), scale));
  }
}

// A quantized page becomes floats once for all the queries, and then takes the path of any other.
template <int Bits>
void expand_keys(const AttentionTask& task, const uint8_t* keys, ptrdiff_t ahead) {
  const uint8_t* codes = keys + task.keys.halves * kPagePositions * sizeof(Half);
  for (int block = 0; block < task.keys.halves; block++) {
    Floats scales[kPagePositions / kLanes];
    SPEC_UNROLL for (int v = 0; v < kPagePositions / kLanes; v++)
      scales[v] = load(reinterpret_cast<const Half*>(keys) + block * kPagePositions + v * kLanes);
    for (int i = 0; i < 4 * Bits; i++, codes += kPagePositions) {
      prefetch(codes, ahead);
      float* out = task.page + (block * kBlockInputs + i) * kPagePositions;
      SPEC_UNROLL for (int v = 0; v < kPagePositions / kLanes; v++)
        expand<Bits>(codes + v * kLanes, scales[v], out + v * kLanes, kPagePositions);
    }
  }
}

template <int Bits>
void expand_values(const AttentionTask& task, const uint8_t* entry, int count, int first_column, int end_column,
                   ptrdiff_t ahead) {
  const int blocks = task.values.halves;
  for (int row = 0; row < count; row++, entry += task.values.bytes) {
    for (int block = first_column / kBlockInputs; block < end_column / kBlockInputs; block++) {
      float* out = task.page + row * task.padded_size + block * kBlockInputs;
      const uint8_t* codes = entry + blocks * sizeof(Half) + block * 4 * Bits;
      prefetch(codes, ahead);
      const Floats scale = splat(reinterpret_cast<const Half*>(entry)[block]);
      SPEC_UNROLL for (int i = 0; i < 4 * Bits; i += kLanes) expand<Bits>(codes + i, scale, out + i, 1);
    }
  }
}

void score_seats(const AttentionTask& task, int seats) {
  for (int first = task.first_seat, page = first / kPagePositions; first < seats; first += kPagePositions, page++) {
    const auto score = [&](const auto* keys, ptrdiff_t ahead) {
      const FloatProduct<std::decay_t<decltype(*keys)>> product{
          task.vectors, static_cast<size_t>(task.padded_size), keys, kPagePositions, task.scores + first,
          static_cast<size_t>(task.score_stride), task.head_size, false, ahead};
      multiply(product, task.count, seats - first > 32 ? kPagePositions : 32);
    };
    const uint8_t* keys = keys_of(task, page);
    const ptrdiff_t ahead = bytes_between(keys, first + kPagePositions < seats ? keys_of(task, page + 1) : values_of(task, task.first_seat / kPagePositions));
    if (task.keys.bits == 16) {
      score(reinterpret_cast<const Half*>(keys), ahead);
    } else {
      (task.keys.bits == 8 ? expand_keys<8> : expand_keys<4>)(task, keys, ahead);
      score(task.page, 0);
    }
  }
}

void widen_values(const AttentionTask& task, const uint8_t* entries, int count, ptrdiff_t ahead) {
  const Half* halves = reinterpret_cast<const Half*>(entries);
  for (int at = 0; at < count * task.padded_size; at += kBlockInputs) {
    prefetch(halves + at, ahead);
    SPEC_UNROLL for (int i = 0; i < kBlockInputs; i += kLanes) store(task.page + at + i, load(halves + at + i));
  }
}

// Here a vector's lanes are queries, of which there are many. So the entries serve as they lie, and need no
// transposed copy.
void score_latent(const AttentionTask& task, int first, int end) {
  constexpr int vectors = kLanes < kStrip ? 2 : 1, together = kFloatSums / 2;
  float* sums = task.page + kPagePositions * task.padded_size;
  for (int seat = first, run; seat < end; seat += run) {
    const int page = seat / kPagePositions, within = seat % kPagePositions;
    run = kPagePositions - within < together ? kPagePositions - within : together;
    const uint8_t* entries = values_of(task, page) + within * task.values.bytes;
    const bool more = (page + 1) * kPagePositions < end;
    const ptrdiff_t ahead = within + run < kPagePositions ? run * task.values.bytes
                            : more ? bytes_between(entries, values_of(task, page + 1)) : 0;
    if (task.values.bits == 16) widen_values(task, entries, run, ahead);
    else (task.values.bits == 8 ? expand_values<8> : expand_values<4>)(task, entries, run, 0, task.padded_size, ahead);
    for (int query = 0; query < task.count; query += kStrip) {
      const FloatProduct<float> product{task.page, static_cast<size_t>(task.padded_size), task.vectors + query * task.head_size,
                                        kStrip, sums, kStrip, task.head_size, false, 0};
      for (int column = 0; column < kStrip; column += vectors * kLanes) multiply_rows<together, vectors>(product, 0, run, column);
      for (int lane = 0; lane < kStrip && query + lane < task.count; lane++) {
        float* scores = task.scores + static_cast<size_t>(query + lane) * task.score_stride + seat;
        for (int i = 0; i < run; i++) scores[i] = sums[i * kStrip + lane];
      }
    }
  }
}

// cap * tanh(x / cap) is 2 * cap * sigmoid(2x / cap) - cap.
void cap_softly(float* scores, int length, float cap) {
  for (int i = 0; i < length; i += kLanes)
    store(scores + i, add(gated(splat(2 * cap), mul(load(scores + i), splat(2 / cap))), splat(-cap)));
}

// The scores before `first` get a weight of exactly 0, so it does not matter how many of them there are.
void softmax(float* scores, int first, int length, const float* sink) {
  const int padded = (length + kLanes - 1) / kLanes * kLanes;
  const auto fill_unseen = [&](float value) {
    for (int i = 0; i < first; i++) scores[i] = value;
    for (int i = length; i < padded; i++) scores[i] = value;
  };
  fill_unseen(scores[first]);
  Floats largest = sink ? splat(*sink) : load(scores);
  for (int i = 0; i < padded; i += kLanes) largest = maximum(largest, load(scores + i));
  const Floats shift = splat(-lane_max(largest));
  // The floor keeps negligible weights, and their products, clear of slow subnormal numbers.
  const auto odds = [&](Floats score) { return exponential(maximum(splat(-50.0f), add(score, shift))); };
  for (int i = 0; i < padded; i += kLanes) store(scores + i, odds(load(scores + i)));
  fill_unseen(0.0f);
  Floats sum = splat(0.0f);
  for (int i = 0; i < padded; i += kLanes) sum = add(sum, load(scores + i));
  const Floats inverse = splat(1.0f / (lane_sum(sum) + (sink ? lane_max(odds(splat(*sink))) : 0.0f)));
  for (int i = 0; i < padded; i += kLanes) store(scores + i, mul(load(scores + i), inverse));
}

// Turns some queries' scores, by seat, into weights by position.
void weigh(const AttentionTask& task, int first, int end) {
  for (int q = first; q < end; q++) {
    const Query& query = task.queries[q];
    float* scores = task.scores + static_cast<size_t>(q) * task.score_stride;
    // Safe in place: a node's seat is never before its position.
    for (int i = 0; i < query.tail_length; i++) scores[query.direct + i] = scores[query.tail[i]];
    const int skipped = task.first_seat, length = query.direct + query.tail_length - skipped;
    if (task.soft_cap > 0) cap_softly(scores + skipped, length, task.soft_cap);
    softmax(scores + skipped, query.first - skipped, length, query.sink);
  }
}

// Some columns of the output.
struct Columns {
  const AttentionTask& task;
  int first, end;

  // Adds the values in `length` seats from `seat` on, with the weights from `position` on.
  void add_values(int query, int queries, int position, int seat, int length) const {
    const size_t width = task.padded_size, stride = task.score_stride;
    while (length > 0) {
      const int page = seat / kPagePositions, within = seat % kPagePositions;
      const int run = length < kPagePositions - within ? length : kPagePositions - within;
      const auto add_run = [&](const auto* values, ptrdiff_t ahead) {
        const FloatProduct<std::decay_t<decltype(*values)>> product{task.scores + query * stride + position, stride,
            values + first, width, task.output + query * width + first, width, run, true, ahead};
        multiply(product, queries, end - first);
      };
      const uint8_t* entries = values_of(task, page) + within * task.values.bytes;
      const ptrdiff_t ahead = run < length ? bytes_between(entries, values_of(task, page + 1)) : 0;
      if (task.values.bits == 16) {
        add_run(reinterpret_cast<const Half*>(entries), ahead);
      } else {
        (task.values.bits == 8 ? expand_values<8> : expand_values<4>)(task, entries, run, first, end, ahead);
        add_run(task.page, 0);
      }
      position += run, seat += run, length -= run;
    }
  }
};

void blend(const AttentionTask& task, int first, int end) {
  int shared = task.queries[0].direct;
  for (int q = 0; q < task.count; q++) {
    if (task.queries[q].direct < shared) shared = task.queries[q].direct;
    std::memset(task.output + q * task.padded_size + first, 0, sizeof(float) * (end - first));
  }
  const Columns columns{task, first, end};
  columns.add_values(0, task.count, task.first_seat, task.first_seat, shared - task.first_seat);
  // The heads of one row have one context, and go together.
  for (int q = 0, heads; q < task.count; q += heads) {
    const Query& query = task.queries[q];
    for (heads = 1; q + heads < task.count; heads++) {
      const Query& next = task.queries[q + heads];
      if (next.direct != query.direct || next.tail != query.tail) break;
    }
    columns.add_values(q, heads, shared, shared, query.direct - shared);
    for (int i = 0; i < query.tail_length; i++) columns.add_values(q, heads, query.direct + i, query.tail[i], 1);
  }
}

void attend(const AttentionTask& task) {
  int seats = 0;
  for (int q = 0; q < task.count; q++) {
    const Query& query = task.queries[q];
    const int end = query.tail_length ? query.tail[query.tail_length - 1] + 1 : query.direct;
    if (end > seats) seats = end;
  }
  score_seats(task, seats);
  weigh(task, 0, task.count);
  blend(task, 0, task.padded_size);
}

}  // namespace
}  // namespace spec
