// Attention for queries that share a key/value head.
//
// A score is its own sum, whichever slot holds the key. Scores are then put in the order of the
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
void expand_values(const AttentionTask& task, const uint8_t* entry, int count, ptrdiff_t ahead) {
  const int blocks = task.values.halves;
  for (float* out = task.page; count > 0; count--, entry += task.values.bytes) {
    for (int block = 0; block < blocks; block++, out += kBlockInputs) {
      const uint8_t* codes = entry + blocks * sizeof(Half) + block * 4 * Bits;
      prefetch(codes, ahead);
      const Floats scale = splat(reinterpret_cast<const Half*>(entry)[block]);
      SPEC_UNROLL for (int i = 0; i < 4 * Bits; i += kLanes) expand<Bits>(codes + i, scale, out + i, 1);
    }
  }
}

void score_slots(const AttentionTask& task, int slots) {
  for (int first = 0, page = 0; first < slots; first += kPagePositions, page++) {
    const auto score = [&](const auto* keys, ptrdiff_t ahead) {
      const FloatProduct<std::decay_t<decltype(*keys)>> product{
          task.vectors, static_cast<size_t>(task.padded_size), keys, kPagePositions, task.scores + first,
          static_cast<size_t>(task.score_stride), task.head_size, false, ahead};
      multiply(product, task.count, slots - first > 32 ? kPagePositions : 32);
    };
    const uint8_t* keys = keys_of(task, page);
    const ptrdiff_t ahead = bytes_between(keys, first + kPagePositions < slots ? keys_of(task, page + 1) : values_of(task, 0));
    if (task.keys.bits == 16) {
      score(reinterpret_cast<const Half*>(keys), ahead);
    } else {
      (task.keys.bits == 8 ? expand_keys<8> : expand_keys<4>)(task, keys, ahead);
      score(task.page, 0);
    }
  }
}

void softmax(float* scores, int length) {
  const int padded = (length + kLanes - 1) / kLanes * kLanes;
  for (int i = length; i < padded; i++) scores[i] = scores[0];
  Floats largest = load(scores);
  for (int i = kLanes; i < padded; i += kLanes) largest = maximum(largest, load(scores + i));
  const Floats shift = splat(-lane_max(largest));
  // The floor keeps negligible weights, and their products, clear of slow subnormal numbers.
  for (int i = 0; i < padded; i += kLanes)
    store(scores + i, exponential(maximum(splat(-50.0f), add(load(scores + i), shift))));
  for (int i = length; i < padded; i++) scores[i] = 0.0f;
  Floats sum = splat(0.0f);
  for (int i = 0; i < padded; i += kLanes) sum = add(sum, load(scores + i));
  const Floats inverse = splat(1.0f / lane_sum(sum));
  for (int i = 0; i < padded; i += kLanes) store(scores + i, mul(load(scores + i), inverse));
}

// Adds the values in `length` slots from `slot` on, weighted by the scores from `position` on.
void add_values(const AttentionTask& task, int query, int queries, int position, int slot, int length) {
  const size_t width = task.padded_size, stride = task.score_stride;
  while (length > 0) {
    const int page = slot / kPagePositions, within = slot % kPagePositions;
    const int run = length < kPagePositions - within ? length : kPagePositions - within;
    const auto weigh = [&](const auto* values, ptrdiff_t ahead) {
      const FloatProduct<std::decay_t<decltype(*values)>> product{
          task.scores + query * stride + position, stride, values, width, task.output + query * width, width, run, true, ahead};
      multiply(product, queries, task.padded_size);
    };
    const uint8_t* entries = values_of(task, page) + within * task.values.bytes;
    const ptrdiff_t ahead = run < length ? bytes_between(entries, values_of(task, page + 1)) : 0;
    if (task.values.bits == 16) {
      weigh(reinterpret_cast<const Half*>(entries), ahead);
    } else {
      (task.values.bits == 8 ? expand_values<8> : expand_values<4>)(task, entries, run, ahead);
      weigh(task.page, 0);
    }
    position += run, slot += run, length -= run;
  }
}

void attend(const AttentionTask& task) {
  int slots = 0, shared = task.queries[0].direct;
  for (int q = 0; q < task.count; q++) {
    const Query& query = task.queries[q];
    const int end = query.tail_length ? query.tail[query.tail_length - 1] + 1 : query.direct;
    if (end > slots) slots = end;
    if (query.direct < shared) shared = query.direct;
  }
  score_slots(task, slots);
  for (int q = 0; q < task.count; q++) {
    const Query& query = task.queries[q];
    float* scores = task.scores + static_cast<size_t>(q) * task.score_stride;
    // Safe in place: a node's slot is never before its position.
    for (int i = 0; i < query.tail_length; i++) scores[query.direct + i] = scores[query.tail[i]];
    for (int i = 0; i < query.first; i++) scores[i] = -3e38f;
    softmax(scores, query.direct + query.tail_length);
  }
  std::memset(task.output, 0, sizeof(float) * task.count * task.padded_size);
  add_values(task, 0, task.count, 0, 0, shared);
  for (int q = 0; q < task.count; q++) {
    const Query& query = task.queries[q];
    add_values(task, q, 1, shared, shared, query.direct - shared);
    for (int i = 0; i < query.tail_length; i++) add_values(task, q, 1, query.direct + i, query.tail[i], 1);
  }
}

}  // namespace
}  // namespace spec
