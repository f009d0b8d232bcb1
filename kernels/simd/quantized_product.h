// A quantized panel times 8-bit rows.
//
// Each block of weights is unpacked into registers once and then serves every row, which is what
// makes a verified row cheap. Sums within a block are exact integers, and blocks are added in
// order, so a row's result does not depend on the other rows.
#pragma once

#include "simd/float_product.h"
#include "simd/unpack.h"

namespace spec {
namespace {

template <Format F, int Rows>
SPEC_INLINE void add_block(const UnpackedBlock& weights, const InputBlock* inputs, float* out) {
  constexpr Layout layout = layout_of(F);
  constexpr int steps = kQuads / layout.groups;
  Floats products[Rows][kWeightVectors];
  SPEC_UNROLL for (int group = 0; group < layout.groups; group++) {
    Dot<layout.value_bits> dots[Rows][kWeightVectors];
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
        const Floats scale = weights.scales[group][v];
        products[r][v] = group == 0 ? mul(dot, scale) : mul_add(dot, scale, products[r][v]);
      }
  }
  SPEC_UNROLL for (int r = 0; r < Rows; r++) {
    const Floats scale = splat(inputs[r].scale);
    SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++) {
      float* target = out + r * kPanelRows + v * kLanes;
      Floats sum = mul_add(products[r][v], scale, load(target));
      SPEC_UNROLL for (int group = 0; group < (layout.affine ? layout.groups : 0); group++)
        sum = mul_add(weights.offsets[group][v], splat(inputs[r].sums[group]), sum);
      store(target, sum);
    }
  }
}

// Rows go kDotRows at a time, to keep independent sums in flight; `Rest` rows are left over.
template <Format F, int Rest>
void multiply_panel(const uint8_t* tile, const Codebook& codebook, const Operand& input, float* out) {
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
        unpack<F>(tile, b, lane, codebook, weights);
        for (int row = 0; row < grouped; row += kDotRows)
          add_block<F, kDotRows>(weights, inputs + row, out + row * kPanelRows + lane);
        if constexpr (Rest > 0) add_block<F, Rest>(weights, inputs + grouped, out + grouped * kPanelRows + lane);
      }
    }
  }
}

template <Format F, int Rest = kDotRows - 1>
void quantized_product(const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out) {
  if constexpr (Rest > 0) {
    if (input.rows % kDotRows != Rest) return quantized_product<F, Rest - 1>(panel, codebook, input, out);
  }
  std::memset(out, 0, sizeof(float) * kPanelRows * input.rows);
  multiply_panel<F, Rest>(panel, codebook, input, out);
}

}  // namespace
}  // namespace spec
