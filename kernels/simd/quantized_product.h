// Adds the product of a quantized panel and 8-bit rows.
//
// Each block of weights is read once and then serves every row, which is what
// makes a verified row cheap. Sums within a block are exact integers, and blocks are added in
// order, so a row's result does not depend on the other rows.
#pragma once

#include "simd/float_product.h"
#include "simd/unpack.h"

namespace spec {
namespace {

template <Format F, int Rows, int Vectors, class Block>
SPEC_INLINE void add_block(const Block& weights, const InputBlock* inputs, float* out) {
  constexpr Layout layout = layout_of(F);
  constexpr int steps = kQuads / layout.groups, offsets = layout.affine ? layout.groups : 0;
  Floats products[Rows][Vectors];
  SPEC_UNROLL for (int group = 0; group < layout.groups; group++) {
    Dot<layout.value_bits, layout.zero != 0> dots[Rows][Vectors];
    SPEC_UNROLL for (int r = 0; r < Rows; r++)
      SPEC_UNROLL for (int v = 0; v < Vectors; v++) dots[r][v].start(inputs[r].bias[group]);
    SPEC_UNROLL for (int step = 0; step < steps; step++) {
      // Quads i and i + 4 share a word, so they are taken together.
      const int quad = layout.groups == 1 ? step / 2 + step % 2 * 4 : group * steps + step;
      Words quads[Vectors];
      SPEC_UNROLL for (int v = 0; v < Vectors; v++) quads[v] = weights.quad(v, quad);
      SPEC_UNROLL for (int r = 0; r < Rows; r++) {
        const Words codes = splat_word(read_unaligned<int32_t>(inputs[r].codes + 4 * quad));
        SPEC_UNROLL for (int v = 0; v < Vectors; v++) dots[r][v].add(quads[v], codes, step, steps);
      }
    }
    // Read before any store, or they would be worked out again for each row.
    Floats weight_scales[Vectors], weight_offsets[Vectors][2];
    SPEC_UNROLL for (int v = 0; v < Vectors; v++) {
      weight_scales[v] = weights.scale(v, group);
      SPEC_UNROLL for (int each = 0; each < offsets; each++) weight_offsets[v][each] = weights.offset(v, each);
    }
    SPEC_UNROLL for (int r = 0; r < Rows; r++) {
      const Floats scale = splat(inputs[r].scale);
      SPEC_UNROLL for (int v = 0; v < Vectors; v++) {
        const Floats dot = to_floats(dots[r][v].total()), weight_scale = weight_scales[v];
        products[r][v] = group == 0 ? mul(dot, weight_scale) : mul_add(dot, weight_scale, products[r][v]);
        if (group + 1 < layout.groups) continue;
        float* target = out + r * kPanelRows + v * kLanes;
        Floats sum = mul_add(products[r][v], scale, load(target));
        SPEC_UNROLL for (int each = 0; each < offsets; each++)
          sum = mul_add(weight_offsets[v][each], splat(inputs[r].sums[each]), sum);
        store(target, sum);
      }
    }
  }
}

// Calls multiply(block, inputs, out) for each block of the panel, `Vectors` of its outputs at a time.
template <Format F, int Vectors, ptrdiff_t Ahead, class Multiply>
SPEC_INLINE void for_blocks(const uint8_t* tile, const Codebook& codebook, const Operand& input, float* out, const Multiply& multiply) {
  constexpr Layout layout = layout_of(F);
  const int rows = input.rows;
  const InputBlock* inputs = input.blocks;
  for (int tiles = input.columns / layout.tile_inputs; tiles > 0; tiles--, tile += layout.tile_bytes) {
    const uint8_t* block = tile + layout.head_bytes;
    SPEC_UNROLL for (int line = 0; line < layout.head_bytes; line += 64) prefetch(tile, Ahead + line);
    for (int b = 0; b < layout.blocks; b++, block += layout.block_bytes, inputs += rows) {
      SPEC_UNROLL for (int line = 0; line < layout.block_bytes; line += 64) prefetch(block, Ahead + line);
      for (int lane = 0; lane < kPanelRows; lane += Vectors * kLanes) multiply(PackedBlock<F>{tile, b, lane, codebook}, inputs, out + lane);
    }
  }
}

// Rows go kDotRows at a time, to keep independent sums in flight; `Rest` rows are left over.
template <Format F, int Rest = kDotRows - 1>
void multiply_unpacked(const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out) {
  if constexpr (Rest > 0) {
    if (input.rows % kDotRows != Rest) return multiply_unpacked<F, Rest - 1>(panel, codebook, input, out);
  }
  const int grouped = input.rows - Rest;
  for_blocks<F, kWeightVectors, kBusyPrefetchBytes>(panel, codebook, input, out, [=](const PackedBlock<F>& packed, const InputBlock* inputs, float* sums) SPEC_INLINED {
    const UnpackedBlock<F> weights(packed);
    for (int row = 0; row < grouped; row += kDotRows) add_block<F, kDotRows, kWeightVectors>(weights, inputs + row, sums + row * kPanelRows);
    if constexpr (Rest > 0) add_block<F, Rest, kWeightVectors>(weights, inputs + grouped, sums + grouped * kPanelRows);
  });
}

// For up to `Rows`, nothing is gained by unpacking ahead, and memory is read fastest in order.
template <Format F, int Rows>
void multiply_few(const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out) {
  if constexpr (Rows > 1) {
    if (input.rows != Rows) return multiply_few<F, Rows - 1>(panel, codebook, input, out);
  }
  constexpr int first = Rows <= kFloatSums / 2 ? Rows : (Rows + 1) / 2;  // whose sums fit in the registers
  constexpr int vectors = Rows <= kDotRows ? kPanelRows / kLanes : kWeightVectors;
  for_blocks<F, vectors, Rows == 1 ? kPrefetchBytes : kBusyPrefetchBytes>(panel, codebook, input, out,
      [](const PackedBlock<F>& packed, const InputBlock* inputs, float* sums) SPEC_INLINED {
        add_block<F, first, vectors>(packed, inputs, sums);
        if constexpr (first < Rows) add_block<F, Rows - first, vectors>(packed, inputs + first, sums + first * kPanelRows);
      });
}

template <Format F>
void quantized_product(const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out) {
  constexpr Layout layout = layout_of(F);
  // Wider codes need more registers for their sums, and entries are unpacked a whole block at a time.
  constexpr int few = layout.run ? 0 : layout.value_bits == 4 || kLateRows < kDotRows ? kLateRows : kDotRows;
  if constexpr (few > 0) {
    if (input.rows <= few) return multiply_few<F, few>(panel, codebook, input, out);
  }
  multiply_unpacked<F>(panel, codebook, input, out);
}

}  // namespace
}  // namespace spec
