// How weights and activations lie in memory.
//
// A matrix is cut into panels of 32 output rows, and a panel into tiles along the input. Every
// array in a tile has one entry per output row, so a vector lane is an output and no product
// needs a horizontal sum.
//
//   float panel:     T weight[columns][32]
//   quantized tile:  Scale scales[1 or 2][32]; uint16 shifts[32] (if shifted); then 1 block, or 8 if nested
//   block:           int8 factors[0 to 2][32]; uint32 word[bits][32]
//
// A block holds 32 inputs of each row as unsigned codes, in one group or in two groups of 16:
//
//   weight = scale * factor * (value - zero) + offset * factor
//
// The value is the code, or with a table its entry in the matrix's codebook, plus the codebook's shift
// if the group's bit in `shifts` is set. A second scale or factor is the offset's if the layout is
// affine, and otherwise the second group's. If it has both, a factor holds a group's two in its nibbles.
//
// Codes 4i to 4i+3 make up "quad" i, one code in each byte of a word. Their bits lie in up to two planes:
//   8 bits:   word i
//   4 bits:   the low (i < 4) or high nibbles of word i % 4
//   2 bits:   bits 2(i % 4) and 2(i % 4) + 1 of word i / 4
//   1 bit:    bit i of the word
// 3, 5 and 6 bits are a plane of 2 or 4 low bits, and then a plane of the rest.
//
// Below those sizes, a block has an "entry" for each run of 4 or 8 weights, which stands for their codes:
//
//   tile:   Scale scale[32]; uint32 nibbles[0 to 2][32]; 8 blocks
//   block:  int8 factor[0 or 1][32]; uint32 signs[0 or 1][32]; uint32 entries[][32]; uint8 entries[0 to 3][32]
//
// The entries are one string of bits, in words as far as it fills them. With a table, an entry picks a word of the
// codebook's `grid`, and a sign is a code's top bit. Without one, it starts a trellis. `signs` is a plane of 1 bit.
// With kPairEntries, each half of an entry picks two weights by itself, from the grid's first 32 words.
// A group's word of `nibbles` picks one of the codebook's `factors` for each block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "half.h"

namespace spec {

constexpr int kPanelRows = 32;
constexpr int kBlockInputs = 32;
constexpr int kQuads = kBlockInputs / 4;

enum class Format {
  F32, F16, BF16,
  Sym4, Sym5, Sym8, Affine4, Affine5, NestedAffine2, NestedAffine4, NestedAffine5, NestedSym6,
  Table4, Micro4, PairedMicro4, NestedTable4, Shifted2, Shifted3, Shifted4, Shifted5, Shifted6,
  Sym6, BlockShifted2, BlockShifted3, BlockShifted4,
  Grid1, PairedGrid1, Grid2, PairedGrid2, UnsignedGrid2, Grid3, Trellis1, Trellis2, Trellis3, Trellis4,
};
constexpr int kFormatCount = static_cast<int>(Format::Trellis4) + 1;

// The layouts in files that simd/repack.h takes.
enum class FileLayout { Q4_0, Q8_0, MXFP4, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_XS, IQ2_K, IQ3_K, IQ4_K, IQ5_K, IQ4_KS, Other };
constexpr int kFileLayoutCount = static_cast<int>(FileLayout::Other);

enum Trait {
  kAffine = 1, kNested = 2, kPaired = 4, kTable = 8, kShifted = 16, kBFloatScale = 32, kFloatScale = 64,
  kSigns = 128, kNibbleFactors = 256, kPairEntries = 512,
};

struct Layout {
  int bits;
  int zero = 0;
  int traits = 0;
  int run = 0, entry_bits = 0;  // if it has entries

  bool quantized = bits <= 8;
  bool affine = (traits & kAffine) != 0, nested = (traits & kNested) != 0;
  bool table = (traits & kTable) != 0, shifted = (traits & kShifted) != 0;
  bool signs = (traits & kSigns) != 0, nibble_factors = (traits & kNibbleFactors) != 0;
  bool pair_entries = (traits & kPairEntries) != 0;
  int value_bits = !table ? bits : zero == 16 ? 5 : zero == 32 ? 6 : zero == 64 ? 7 : 8;
  int low_bits = bits == 8 ? 8 : bits < 4 ? 2 : 4;
  int blocks = nested ? 8 : 1;
  int groups = traits & kPaired ? 2 : 1;
  int scales = affine || (groups == 2 && !nested) ? 2 : 1;
  int factors = !nested || nibble_factors ? 0 : affine || groups == 2 ? 2 : 1;
  int scale_bytes = scales * kPanelRows * (traits & kFloatScale ? 4 : 2);
  int head_bytes = scale_bytes + (shifted ? 2 : nibble_factors ? 4 * groups : 0) * kPanelRows;
  int factor_bytes = factors * kPanelRows;
  int entries_at = factor_bytes + (signs ? 4 * kPanelRows : 0);
  int entry_bytes = run ? (kBlockInputs / run * entry_bits + 7) / 8 : 0;  // of one row
  int block_bytes = entries_at + (run ? entry_bytes : 4 * bits) * kPanelRows;
  int tile_inputs = quantized ? blocks * kBlockInputs : 1;
  int tile_bytes = quantized ? head_bytes + blocks * block_bytes : kPanelRows * bits / 8;
};

constexpr int kShiftedTable = kNested | kPaired | kTable | kShifted | kFloatScale;
constexpr int kBlockShiftedTable = kNested | kTable | kShifted;  // a factor serves a whole block
constexpr int kGrid = kNested | kTable | kNibbleFactors, kTrellis = kNested | kFloatScale;

// In the order of Format.
constexpr Layout kLayouts[kFormatCount] = {
    {32}, {16}, {16},
    {4, 8}, {5, 16}, {8, 128}, {4, 0, kAffine}, {5, 0, kAffine},
    {2, 0, kAffine | kNested | kPaired}, {4, 0, kAffine | kNested}, {5, 0, kAffine | kNested}, {6, 32, kNested | kPaired},
    {4, 128, kTable}, {4, 16, kTable | kBFloatScale}, {4, 16, kTable | kBFloatScale | kPaired}, {4, 128, kTable | kNested},
    {2, 32, kShiftedTable}, {3, 64, kShiftedTable}, {4, 128, kShiftedTable}, {5, 128, kShiftedTable}, {6, 128, kShiftedTable},
    {6, 32}, {2, 32, kBlockShiftedTable}, {3, 64, kBlockShiftedTable}, {4, 128, kBlockShiftedTable | kFloatScale},
    {3, 16, kGrid, 8, 12}, {3, 16, kGrid | kPaired, 8, 12}, {3, 64, kGrid | kSigns, 8, 8}, {3, 64, kGrid | kSigns | kPaired, 8, 10},
    {3, 64, kNested | kTable | kPairEntries, 4, 10}, {4, 64, kGrid | kSigns, 4, 9},
    {8, 128, kTrellis | kNibbleFactors, 8, 13}, {8, 128, kTrellis | kNibbleFactors, 8, 16},
    {8, 128, kTrellis | kNibbleFactors | kSigns, 8, 16}, {8, 128, kTrellis, 4, 16},
};

static constexpr Layout layout_of(Format format) { return kLayouts[static_cast<int>(format)]; }

template <Format F>
using ScaleOf = std::conditional_t<(layout_of(F).traits & kFloatScale) != 0, float,
                                   std::conditional_t<(layout_of(F).traits & kBFloatScale) != 0, BFloat, Half>>;

// Where a quad lies in a plane of `bits` bits.
static constexpr int plane_word(int bits, int quad) { return bits == 8 ? quad : bits == 4 ? quad % 4 : quad * bits / 8; }
static constexpr int plane_shift(int bits, int quad) { return bits == 4 ? quad / 4 * 4 : quad * bits % 8; }
static constexpr uint32_t plane_mask(int bits) { return 0x01010101u * ((1u << bits) - 1); }

// The size of the piece of a row's entries that holds this bit.
static constexpr int piece_bits(int entry_bytes, int bit) { return bit < entry_bytes / 4 * 32 ? 32 : 8; }

// A trellis's state starts at the entry plus kTrellisStart, and is multiplied for each weight. The weight's value
// is the sum of the low six bits of the state's bytes, less 126. With signs, it is that value's size.
constexpr uint32_t kTrellisStart = 4096, kTrellisMultiplier = 0xcbac1fed, kTrellisBits = 0x3f3f3f3f;

struct Codebook {
  uint8_t values[64];  // with the layout's zero added
  int shift;
  uint8_t factors[16];  // with 128 added, in units of `factor_unit`
  float factor_unit;
  const uint32_t* grid;  // byte i has the codes of a run's weights i and i + 4, in its low and high nibble
  uint8_t pairs[2][32];  // with kPairEntries, the first and the second value of each pair
};

// 32 inputs of one row, rounded to 8 bits for a product with one Layout.
struct alignas(16) InputBlock {
  int8_t codes[kBlockInputs];
  float scale;
  union {             // for each group
    int32_t bias[2];  // -zero * sum of codes, which undoes the weights' zero point
    float sums[2];    // if there is none: the sum of the rounded values, for the offset to multiply
  };
};

// The same inputs for a matrix unit, which takes this many rows at a time.
struct alignas(64) BFloatBlock { int16_t bits[kBlockInputs]; };
constexpr int kUnitRows = 16;

// The rows that a matrix multiplies, in the form that its format needs.
struct Operand {
  int rows;
  int columns;
  float* values;       // [rows][columns]
  InputBlock* blocks;  // [columns / 32][rows]
  BFloatBlock* bfloats = nullptr;  // in their place, if a matrix unit will multiply them; kUnitRows more can be read
};

}  // namespace spec
