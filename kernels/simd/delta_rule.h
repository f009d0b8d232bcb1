// The arithmetic of a gated delta net.
//
// An element's update is the same two operations whether or not it is fused with a reading, so a
// matrix has the same bits after a prompt, a plain step or a replayed draft.
#pragma once

#include "simd/rowwise.h"

namespace spec {
namespace {

void convolve(const float* const* inputs, const float* weights, int filter_size, int size, float* out) {
  for (int i = 0; i < size; i += kLanes) {
    Floats sum = mul(load(inputs[0] + i), load(weights + i));
    for (int offset = 1; offset < filter_size; offset++) sum = mul_add(load(inputs[offset] + i), load(weights + offset * size + i), sum);
    store(out + i, gated(sum, sum));
  }
}

template <bool Updates, bool Writes, bool Reads>
void visit_strip(const DeltaStep& step) {
  constexpr int vectors = kStrip / kLanes;
  const float *source = step.source, *old_key = step.old_key, *key = step.key, *query = step.query;
  float* target = step.target;
  const Floats decay = splat(step.decay);
  Floats change[vectors], by_key[vectors], by_query[vectors];
  SPEC_UNROLL for (int v = 0; v < vectors; v++) {
    change[v] = Updates ? load(step.change + v * kLanes) : splat(0.0f);
    by_key[v] = by_query[v] = splat(0.0f);
  }
  for (ptrdiff_t i = 0, size = step.size; i < size; i++) {
    prefetch(source + i * kStrip, kPrefetchBytes);
    // Read before the stores, after which the compiler would have to read them again.
    const Floats old = Updates ? splat(old_key[i]) : decay;
    const Floats keys = Reads ? splat(key[i]) : decay, queries = Reads ? splat(query[i]) : decay;
    SPEC_UNROLL for (int v = 0; v < vectors; v++) {
      Floats values = load(source + i * kStrip + v * kLanes);
      if constexpr (Updates) values = mul_add(old, change[v], mul(values, decay));
      if constexpr (Reads) {
        by_key[v] = mul_add(values, keys, by_key[v]);
        by_query[v] = mul_add(values, queries, by_query[v]);
      }
      if constexpr (Writes) store(target + i * kStrip + v * kLanes, values);
    }
  }
  if constexpr (Reads) {
    SPEC_UNROLL for (int v = 0; v < vectors; v++) {
      store(step.recalled + v * kLanes, by_key[v]);
      store(step.recalled + kStrip + v * kLanes, by_query[v]);
    }
  }
}

void delta_step(const DeltaStep& step) {
  if (!step.old_key) visit_strip<false, false, true>(step);
  else if (!step.key) visit_strip<true, true, false>(step);
  else if (step.target) visit_strip<true, true, true>(step);
  else visit_strip<true, false, true>(step);
}

}  // namespace
}  // namespace spec
