// How weights and activations lie in memory.
//
// A matrix is cut into panels of 32 output rows, and a panel into tiles along the input. Every
// array in a tile has one entry per output row, so a vector lane is an output and no product
// needs a horizontal sum.
//
//   float panel:     T weight[columns][32]
//   quantized tile:  Half scale[32]; Half offset[32] (if affine); then 1 block, or 8 if nested
//   block:           int8 factor[2][32] (if nested); uint32 word[bits][32]
//
// A block holds 32 inputs of each row as unsigned codes: weight = scale * (code - zero) + offset.
// In a nested tile the two factors multiply scale and offset if it is affine, and otherwise the
// scales of inputs 0-15 and 16-31.
//
// Codes 4i to 4i+3 make up "quad" i, one code in each byte of a word:
//   8 bits:   word i
//   4-6 bits: the low (i < 4) or high nibbles of word i % 4, under the extra bits
//   5 bits:   bit i of word 4
//   6 bits:   bits 2(i % 4) and 2(i % 4) + 1 of word 4 + i / 4
#pragma once

#include <cstddef>
#include <cstdint>

namespace spec {

constexpr int kPanelRows = 32;
constexpr int kBlockInputs = 32;
constexpr int kQuads = kBlockInputs / 4;

enum class Format { F32, F16, BF16, Sym4, Sym5, Sym8, Affine4, Affine5, NestedAffine4, NestedAffine5, NestedSym6 };
constexpr int kFormatCount = static_cast<int>(Format::NestedSym6) + 1;

struct Layout {
  int bits;
  int zero = 0;
  bool affine = false;
  bool nested = false;

  bool quantized = bits <= 8;
  int blocks = nested ? 8 : 1;
  int groups = nested && !affine ? 2 : 1;  // scales in a block
  int head_bytes = (affine ? 2 : 1) * kPanelRows * 2;
  int factor_bytes = nested ? 2 * kPanelRows : 0;
  int block_bytes = factor_bytes + bits * kPanelRows * 4;
  int tile_inputs = quantized ? blocks * kBlockInputs : 1;
  int tile_bytes = quantized ? head_bytes + blocks * block_bytes : kPanelRows * bits / 8;
};

// In the order of Format.
constexpr Layout kLayouts[kFormatCount] = {
    {32}, {16}, {16}, {4, 8}, {5, 16}, {8, 128}, {4, 0, true}, {5, 0, true},
    {4, 0, true, true}, {5, 0, true, true}, {6, 32, false, true},
};

static constexpr Layout layout_of(Format format) { return kLayouts[static_cast<int>(format)]; }

// 32 inputs of one row, rounded to 8 bits for a product with one Layout.
struct InputBlock {
  int8_t codes[kBlockInputs];
  float scale;
  float sum;        // of the rounded values; an affine layout's offset multiplies it
  int32_t bias[2];  // per group: -zero * sum of codes, which undoes the weights' zero point
};

// The rows that a matrix multiplies, in the form that its format needs.
struct Operand {
  int rows;
  int columns;
  float* values;       // [rows][columns]
  InputBlock* blocks;  // [columns / 32][rows]
};

}  // namespace spec
