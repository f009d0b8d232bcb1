// A quantized panel times 8-bit rows.
//
// Each block of weights is unpacked into registers once and then serves every row, which is what
// makes a verified row cheap. Sums within a block are exact integers, and blocks are added in
// order, so a row's result does not depend on the other rows.
#pragma once

#include "simd/float_product.h"

namespace spec {
namespace {

// One block of kWeightVectors * kLanes output rows.
struct UnpackedBlock {
  Words quads[kWeightVectors][kQuads];
  Floats first[kWeightVectors];   // the scale (of inputs 0-15, if there are two groups)
  Floats second[kWeightVectors];  // the offset, or the scale of inputs 16-31
};

// `words` points at word 0 of the first lane.
template <int Bits>
SPEC_INLINE Words unpack_quad(const uint8_t* words, int quad) {
  constexpr int stride = kPanelRows * 4;
  if constexpr (Bits == 8) {
    return load_words(words + quad * stride);
  } else {
    const Words nibbles = load_words(words + quad % 4 * stride);
    const Words low = mask(quad < 4 ? nibbles : shift_right(nibbles, 4), 0x0f0f0f0f);
    if constexpr (Bits == 4) return low;
    const Words extra = load_words(words + (Bits == 5 ? 4 : 4 + quad / 4) * stride);
    const int bit = Bits == 5 ? quad : quad % 4 * 2;
    const Words moved = bit < 4 ? shift_left(extra, 4 - bit) : shift_right(extra, bit - 4);
    return merge(low, mask(moved, Bits == 5 ? 0x10101010 : 0x30303030));
  }
}

template <Format F>
SPEC_INLINE void unpack(const uint8_t* tile, const uint8_t* block, int first_lane, UnpackedBlock& out) {
  constexpr Layout layout = layout_of(F);
  SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++) {
    const int lane = first_lane + v * kLanes;
    const Half* head = reinterpret_cast<const Half*>(tile) + lane;
    out.first[v] = load(head);
    out.second[v] = layout.affine ? load(head + kPanelRows) : out.first[v];
    if constexpr (layout.nested) {
      const int8_t* factors = reinterpret_cast<const int8_t*>(block) + lane;
      out.first[v] = mul(out.first[v], load(factors));
      out.second[v] = mul(out.second[v], load(factors + kPanelRows));
    }
    SPEC_UNROLL for (int quad = 0; quad < kQuads; quad++) {
      const Words codes = unpack_quad<layout.bits>(block + layout.factor_bytes + lane * 4, quad);
      out.quads[v][quad] = Dot<layout.bits>::prepare(codes);
    }
  }
}

template <Format F, int Rows>
SPEC_INLINE void add_block(const UnpackedBlock& weights, const InputBlock* inputs, float* out) {
  constexpr Layout layout = layout_of(F);
  constexpr int steps = kQuads / layout.groups;
  Floats products[Rows][kWeightVectors];
  SPEC_UNROLL for (int group = 0; group < layout.groups; group++) {
    Dot<layout.bits> dots[Rows][kWeightVectors];
    SPEC_UNROLL for (int r = 0; r < Rows; r++)
      SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++)
        dots[r][v].start(layout.zero ? inputs[r].bias[group] : 0);
    SPEC_UNROLL for (int step = 0; step < steps; step++) {
      const int quad = group * steps + step;
      SPEC_UNROLL for (int r = 0; r < Rows; r++) {
        const Words codes = splat_word(read_unaligned<int32_t>(inputs[r].codes + 4 * quad));
        SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++)
          dots[r][v].add(weights.quads[v][quad], codes, step, steps);
      }
    }
    SPEC_UNROLL for (int r = 0; r < Rows; r++)
      SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++) {
        const Floats dot = to_floats(dots[r][v].total);
        products[r][v] = group == 0 ? mul(dot, weights.first[v]) : mul_add(dot, weights.second[v], products[r][v]);
      }
  }
  SPEC_UNROLL for (int r = 0; r < Rows; r++) {
    const Floats scale = splat(inputs[r].scale), input_sum = splat(inputs[r].sum);
    SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++) {
      float* target = out + r * kPanelRows + v * kLanes;
      Floats sum = mul_add(products[r][v], scale, load(target));
      if constexpr (layout.affine) sum = mul_add(weights.second[v], input_sum, sum);
      store(target, sum);
    }
  }
}

// Rows go kDotRows at a time, to keep independent sums in flight; `Rest` rows are left over.
template <Format F, int Rest>
void multiply_panel(const uint8_t* tile, const Operand& input, float* out) {
  constexpr Layout layout = layout_of(F);
  const int rows = input.rows, grouped = rows - Rest;
  const InputBlock* inputs = input.blocks;
  for (int tiles = input.columns / layout.tile_inputs; tiles > 0; tiles--, tile += layout.tile_bytes) {
    const uint8_t* block = tile + layout.head_bytes;
    SPEC_UNROLL for (int line = 0; line < layout.head_bytes; line += 64) prefetch(tile, kPrefetchBytes + line);
    for (int b = 0; b < layout.blocks; b++, block += layout.block_bytes, inputs += rows) {
      SPEC_UNROLL for (int line = 0; line < layout.block_bytes; line += 64) prefetch(block, kPrefetchBytes + line);
      for (int lane = 0; lane < kPanelRows; lane += kWeightVectors * kLanes) {
        UnpackedBlock weights;
        unpack<F>(tile, block, lane, weights);
        for (int row = 0; row < grouped; row += kDotRows)
          add_block<F, kDotRows>(weights, inputs + row, out + row * kPanelRows + lane);
        if constexpr (Rest > 0) add_block<F, Rest>(weights, inputs + grouped, out + grouped * kPanelRows + lane);
      }
    }
  }
}

template <Format F, int Rest = kDotRows - 1>
void quantized_product(const uint8_t* panel, const Operand& input, float* out) {
  if constexpr (Rest > 0) {
    if (input.rows % kDotRows != Rest) return quantized_product<F, Rest - 1>(panel, input, out);
  }
  std::memset(out, 0, sizeof(float) * kPanelRows * input.rows);
  multiply_panel<F, Rest>(panel, input, out);
}

}  // namespace
}  // namespace spec
