// A quantized panel times bfloat16 rows, on a matrix unit such as Intel's AMX. It rounds unlike quantized_product.h.
//
// The including file supplies MatrixUnit. Its tiles are 16 rows of 64 bytes, and it holds two by two tiles of sums:
//   load<Half>(sums), store<Half>(sums)   move the two for 16 rows, which lie as [row][kPanelRows]
//   take_weights(pairs)                   takes the two for a block: [outputs / 16][inputs / 2][16][2]
//   multiply<Half>(inputs)                adds the products of 16 rows' blocks with those
#pragma once

#include "simd/pages.h"
#include "simd/unpack.h"

namespace spec {
namespace {

constexpr int kSlabBlocks = 8;  // whose weights are widened together, and fill half of L1

// The nearest bfloat16, in the top half of each word.
SPEC_INLINE Words rounded(Floats x) { return add(as_words(x), splat_word(0x8000)); }

void to_bfloats(const float* x, int blocks, BFloatBlock* out, int stride) {
  for (int block = 0; block < blocks; block++, x += kBlockInputs, out += stride)
    SPEC_UNROLL for (int i = 0; i < kBlockInputs; i += kLanes)
      store_shorts(out->bits + i, add(toggle(shift_right(rounded(load(x + i)), 16), splat_word(0x8000)), splat_word(-0x8000)));
}

struct alignas(64) WidenedBlock { uint32_t pairs[kPanelRows / kStrip][kBlockInputs / 2][kStrip]; };

template <Format F>
void widen_block(const uint8_t* panel, int block, const Codebook& codebook, WidenedBlock& out) {
  constexpr Layout layout = layout_of(F);
  const uint8_t* tile = panel + static_cast<size_t>(block / layout.blocks) * layout.tile_bytes;
  constexpr int share = layout.tile_bytes / layout.blocks;
  SPEC_UNROLL for (int line = 0; line < share; line += 64) prefetch(tile, (block % layout.blocks + kSlabBlocks) * share + line);
  for (int first = 0; first < kPanelRows; first += kWeightVectors * kLanes) {
    const UnpackedBlock<F> weights(PackedBlock<F>{tile, block % layout.blocks, first, codebook});
    SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++) {
      const int lane = first + v * kLanes;
      SPEC_UNROLL for (int quad = 0; quad < kQuads; quad++) {
        const int group = quad * layout.groups / kQuads;
        const Floats scale = weights.scale(v, group);
        const Floats offset = layout.affine ? weights.offset(v, group) : mul(scale, splat(static_cast<float>(-layout.zero)));
        const auto weight = [&](int byte) { return rounded(mul_add(to_floats(mask(shift_right(weights.quad(v, quad), 8 * byte), 255)), scale, offset)); };
        SPEC_UNROLL for (int pair = 0; pair < 2; pair++)
          store_words(&out.pairs[lane / kStrip][2 * quad + pair][lane % kStrip], merge(shift_right(weight(2 * pair), 16), mask(weight(2 * pair + 1), ~0xffff)));
      }
    }
  }
}

using Widen = void (*)(const uint8_t* panel, int block, const Codebook& codebook, WidenedBlock& out);

// Rows go in whole tiles. Those past the last read other rows' inputs, and nothing reads their sums.
void multiply_widened(Widen widen, const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out) {
  const int blocks = input.columns / kBlockInputs, rows = input.rows;
  MatrixUnit unit;
  WidenedBlock slab[kSlabBlocks];
  for (int first = 0; first < blocks; first += kSlabBlocks) {
    const int count = blocks - first < kSlabBlocks ? blocks - first : kSlabBlocks;
    for (int block = 0; block < count; block++) widen(panel, first + block, codebook, slab[block]);
    for (int row = 0; row < rows; row += 2 * kUnitRows) {
      const bool both = row + kUnitRows < rows;
      float *sums = out + row * kPanelRows, *later = sums + kUnitRows * kPanelRows;
      unit.load<0>(sums);
      if (both) unit.load<1>(later);
      for (int block = 0; block < count; block++) {
        const BFloatBlock* inputs = input.bfloats + static_cast<size_t>(first + block) * rows + row;
        unit.take_weights(&slab[block].pairs[0][0][0]);
        unit.multiply<0>(inputs);
        if (both) unit.multiply<1>(inputs + kUnitRows);
      }
      unit.store<0>(sums);
      if (both) unit.store<1>(later);
    }
  }
}

template <Format F>
void widened_product(const uint8_t* panel, const Codebook& codebook, const Operand& input, float* out) {
  multiply_widened(widen_block<F>, panel, codebook, input, out);
}

template <int... Quantized>
constexpr MatrixUnitTable unit_table_with(std::integer_sequence<int, Quantized...>) {
  return {{nullptr, nullptr, nullptr, widened_product<static_cast<Format>(static_cast<int>(Format::Sym4) + Quantized)>...}, to_bfloats};
}

constexpr MatrixUnitTable make_unit_table() { return unit_table_with(QuantizedFormats{}); }

}  // namespace
}  // namespace spec
