// A decoder reads one GGUF block type into the terms of a tile format (tile_format.h). No weight changes.
//
// It derives from Decoder, gives its block's size in the file as `bytes`, and has a static `decode`.
// If its format has a table, `values` is the codebook.
#pragma once

#include <initializer_list>

#include "tile_format.h"

namespace spec::decoders {

// One row of one tile.
template <Format F>
struct DecodedTile {
  ScaleOf<F> scales[2];
  uint16_t shifts = 0;
  int8_t factors[8][2];
  uint8_t codes[8][kBlockInputs];
  // A format with entries has these in place of the codes. Bit i is the sign of weight i.
  uint16_t entries[8][8];
  uint32_t signs[8] = {};
};

// Stands for a pointer to the block's bytes.
struct Block {
  const uint8_t* bytes;
  const uint8_t* row;
  int part;  // which of the block's rows or tiles is wanted, if it holds several

  operator const uint8_t*() const { return bytes; }
};

template <Format F>
struct Decoder {
  using Tile = DecodedTile<F>;
  static constexpr Format format = F;
  static constexpr int row_prefix = 0;  // bytes before a row's first block
  static constexpr int rows_together = 1, tiles_per_block = 1;
  static constexpr int shift = 0;
  // For a format that keeps its factors in nibbles.
  static constexpr int factor_of(int nibble) { return nibble; }
  static constexpr float factor_unit = 1;
};

inline float half_at(const uint8_t* bytes) { return to_float(read_unaligned<Half>(bytes)); }

// The index-th run of `width` bits, from the least significant.
inline int field(uint32_t word, int width, int index) { return word >> width * index & ((1u << width) - 1); }

// Sets the run that starts at weight `at` of the tile.
template <Format F>
void set_run(DecodedTile<F>& tile, int at, int entry, uint32_t signs = 0) {
  constexpr int run = layout_of(F).run;
  tile.entries[at / 32][at % 32 / run] = static_cast<uint16_t>(entry);
  tile.signs[at / 32] |= (signs & ((1u << run) - 1)) << at % 32;
}

// 16 bytes hold codes 0-15 in their low nibbles and 16-31 in their high ones.
inline void split_nibbles(const uint8_t* bytes, uint8_t* codes) {
  uint8_t copy[16];  // tells the compiler that the two do not overlap
  std::memcpy(copy, bytes, sizeof copy);
  for (int i = 0; i < 16; i++) codes[i] = copy[i] & 15;
  for (int i = 0; i < 16; i++) codes[i + 16] = copy[i] >> 4;
}

// Each 32 bytes hold a field of `Width` bits for each of 8 / Width blocks. The fields go to bit `to` of the codes.
template <int Width>
void add_fields(const uint8_t* bytes, int to, uint8_t (*codes)[kBlockInputs]) {
  uint8_t copy[32 * Width];
  std::memcpy(copy, bytes, sizeof copy);
  for (int b = 0; b < 8; b++)
    for (int i = 0; i < 32; i++) codes[b][i] = (to ? codes[b][i] : 0) | field(copy[b * Width / 8 * 32 + i], Width, b % (8 / Width)) << to;
}

}  // namespace spec::decoders
