// The _R4 forms of the types in grid_codes.h. Each field of a block lists the four rows' parts in turn, 32 inputs at a time.
#pragma once

#include "decoders/grid_codes.h"
#include "decoders/interleaved_codes.h"

namespace spec::decoders {

// Each byte's top seven bits are its eight signs, Gray-coded. The lowest bits together are the factor.
struct SignsAndFactor {
  uint32_t signs;
  int factor = 0;

  explicit SignsAndFactor(const uint8_t* bytes) : signs(read_unaligned<uint32_t>(bytes) & 0xfefefefe) {
    signs ^= signs >> 1;
    for (int i = 0; i < 4; i++) factor |= (bytes[i] & 1) << i;
  }
};

// In the next two, the four scales come before the rows.
// For each 32 inputs: 16 low bytes of entries, then IQ1_S's word for each row.
struct IQ1_S_R4 : Interleaved<IQ1_S, 4> {
  static constexpr int bytes = 48, row_prefix = 2;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block.row + 2 * block.part);
    for (int run = 0; run < 32; run++) {
      const uint8_t* own = block + run / 4 * 24;
      const int top = read_unaligned<uint16_t>(own + 16 + 2 * block.part);
      set_factors(tile, run / 4, field(top, 3, 4), field(top, 3, 4));
      set_run(tile, 8 * run, own[run % 4 * 4 + block.part] | field(top, 3, run % 4) << 8 | top >> 15 << 11);
    }
  }
};

// For each 32 inputs: 16 low bytes of entries, a nibble for each, then the factors' nibbles.
struct IQ1_M_R4 : Interleaved<IQ1_M, 4> {
  static constexpr int bytes = 56, row_prefix = 2;
  static constexpr int factor_of(int nibble) { return nibble; }

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block.row + 2 * block.part);
    for (int run = 0; run < 32; run++) {
      const uint8_t* own = block + run / 4 * 28 + block.part;
      const int half = run / 2 % 2, top = field(own[16 + 4 * half], 4, run % 2);
      tile.factors[run / 4][half] = field(own[24], 4, half);
      set_run(tile, 8 * run, own[run % 4 * 4] | top << 8);
    }
  }
};

// Signs with factors, then entries.
struct IQ2_XXS_R4 : Interleaved<IQ2_XXS, 4> {
  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
    for (int b = 0; b < 8; b++) {
      const int at = 16 * b + 4 * block.part;
      const SignsAndFactor own(block + 8 + at);
      set_factors(tile, b, own.factor, own.factor);
      for (int run = 0; run < 4; run++) set_run(tile, 32 * b + 8 * run, block[136 + at + run], field(own.signs, 8, run));
    }
  }
};

// Words with an entry and its Gray-coded signs, then the factors' nibbles.
struct IQ2_XS_R4 : Interleaved<IQ2_XS, 4> {
  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
    for (int run = 0; run < 32; run++) {
      const int at = run / 4 * 4 + block.part, word = read_unaligned<uint16_t>(block + 8 + 8 * at + run % 4 * 2);
      set_factors(tile, run / 4, block[264 + at] & 15, block[264 + at] >> 4);
      set_run(tile, 8 * run, word & 511, word >> 9 ^ word >> 9 << 1);
    }
  }
};

// Low bytes of entries, their top bit pairs, signs, the factors' nibbles.
struct IQ2_S_R4 : Interleaved<IQ2_S, 4> {
  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
    for (int run = 0; run < 32; run++) {
      const int at = run / 4 * 4 + block.part, within = 4 * at + run % 4;
      set_factors(tile, run / 4, block[296 + at] & 15, block[296 + at] >> 4);
      set_run(tile, 8 * run, block[8 + within] | field(block[136 + at], 2, run % 4) << 8, block[168 + within]);
    }
  }
};

// Signs with factors, then entries.
struct IQ3_XXS_R4 : Interleaved<IQ3_XXS, 4> {
  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
    for (int b = 0; b < 8; b++) {
      const int at = 4 * b + block.part;
      const SignsAndFactor own(block + 8 + 4 * at);
      set_factors(tile, b, own.factor, own.factor);
      for (int run = 0; run < 8; run++) set_run(tile, 32 * b + 4 * run, block[136 + 8 * at + run], field(own.signs, 4, run));
    }
  }
};

// Low bytes of entries, their top bits, signs (a byte has one of each run), the factors' nibbles.
struct IQ3_S_R4 : Interleaved<IQ3_S, 4> {
  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
    for (int b = 0; b < 8; b++) {
      const int at = 4 * b + block.part, factor = field(block[424 + at % 16], 4, at / 16);
      set_factors(tile, b, factor, factor);
      for (int run = 0; run < 8; run++) {
        const int entry = block[8 + 32 * b + run % 4 * 8 + run / 4 * 4 + block.part] | field(block[264 + at], 1, run) << 8;
        int signs = 0;
        for (int i = 0; i < 4; i++) signs |= field(block[296 + 4 * at + i], 1, run) << i;
        set_run(tile, 32 * b + 4 * run, entry, signs);
      }
    }
  }
};

}  // namespace spec::decoders
