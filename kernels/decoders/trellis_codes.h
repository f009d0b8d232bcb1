// ik_llama.cpp's trellis types. A row starts with its scale, as a float.
#pragma once

#include "decoders/table_codes.h"

namespace spec::decoders {

template <Format F>
struct Trellis : Decoder<F> {
  static constexpr int row_prefix = 4;
};

template <Format F>
struct TrellisWithTable : Trellis<F> {
  static constexpr int factor_of(int nibble) { return NonlinearValues::values[nibble]; }
};

// For each 32 weights the factor's nibble and four entries' top bits; 32 low bytes of entries; their next nibbles.
struct IQ1_KT : TrellisWithTable<Format::Trellis1> {
  static constexpr int bytes = 56;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<float>(block.row);
    for (int b = 0; b < 8; b++) tile.factors[b][0] = block[b] & 15;
    for (int run = 0; run < 32; run++)
      set_run(tile, 8 * run, block[8 + run] | field(block[40 + run % 16], 4, run / 16) << 8 | field(block[run / 4], 1, 4 + run % 4) << 12);
  }
};

// The factors' nibbles, then 32 entries.
template <Format F>
void read_whole_entries(Block block, DecodedTile<F>& tile) {
  tile.scales[0] = read_unaligned<float>(block.row);
  for (int b = 0; b < 8; b++) tile.factors[b][0] = field(block[b % 4], 4, b / 4);
  for (int run = 0; run < 32; run++) set_run(tile, 8 * run, read_unaligned<uint16_t>(block + 4 + 2 * run));
}

struct IQ2_KT : TrellisWithTable<Format::Trellis2> {
  static constexpr int bytes = 68;

  static void decode(Block block, Tile& tile) { read_whole_entries(block, tile); }
};

// Then byte i has the signs of weight i of each 32.
struct IQ3_KT : Trellis<Format::Trellis3> {
  static constexpr int bytes = 100;

  static void decode(Block block, Tile& tile) {
    read_whole_entries(block, tile);
    for (int b = 0; b < 8; b++)
      for (int i = 0; i < 32; i++) tile.signs[b] |= static_cast<uint32_t>(field(block[68 + i], 1, b)) << i;
  }
};

// For each 32 weights a word with bit 15 of all its entries, the factor, and each entry's bits 12 to 14;
// 64 low bytes of entries; their next nibbles.
struct IQ4_KT : Trellis<Format::Trellis4> {
  static constexpr int bytes = 128;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<float>(block.row);
    for (int run = 0; run < 64; run++) {
      const uint32_t word = read_unaligned<uint32_t>(block + run / 8 * 4);
      const int top = field(word >> 8, 3, run % 8) | (word & 1) << 3;
      tile.factors[run / 8][0] = (word >> 1 & 127) - 64;
      set_run(tile, 4 * run, block[32 + run] | field(block[96 + run % 32], 4, run / 32) << 8 | top << 12);
    }
  }
};

}  // namespace spec::decoders
