// GGUF types that pick runs of 4 or 8 weights from a grid. Each weight gets a code of its own here,
// so they take more room than in the file.
//
// The grid comes from the gguf package, as each weight's rank among the grid's values.
#pragma once

#include "decoders/decoder.h"

namespace spec::decoders {

// The eighth sign makes the count of negative weights even.
inline int with_parity(int signs) {
  int parity = signs ^ signs >> 4;
  parity ^= parity >> 2;
  return signs | ((parity ^ parity >> 1) & 1) << 7;
}

// Sets the `Length` codes from weight `at` on. A set bit of `signs` selects the second half of the table.
template <int Length, Format F>
void set_run(DecodedTile<F>& tile, int at, const uint8_t* grid, int entry, int signs) {
  constexpr int half = 1 << (layout_of(F).bits - 1);
  for (int i = 0; i < Length; i++) tile.codes[at / 32][at % 32 + i] = grid[entry * Length + i] + field(signs, 1, i) * half;
}

template <Format F>
void set_factors(DecodedTile<F>& tile, int block, int first, int second) {
  tile.factors[block][0] = 2 * first + 1;
  tile.factors[block][1] = 2 * second + 1;
}

// A weight is -1, 0 or 1, plus or minus an eighth.
struct OneBit : Decoder<Format::Shifted3> {
  static constexpr int grid_bytes = 2048 * 8;
  static constexpr int8_t values[] = {-7, 1, 9, 0, -9, -1, 7, 0};
};

// Scale, 32 low bytes of entries, then for each 32 weights: four entries' top bits, the factor and the sign.
struct IQ1_S : OneBit {
  static constexpr int bytes = 50;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block) / 8;
    for (int run = 0; run < 32; run++) {
      const int top = read_unaligned<uint16_t>(block + 34 + run / 4 * 2);
      set_factors(tile, run / 4, field(top, 3, 4), field(top, 3, 4));
      set_run<8>(tile, 8 * run, block.grid, block[2 + run] | field(top, 3, run % 4) << 8, top >> 15 ? 0xff : 0);
    }
  }
};

// 32 low bytes of entries, a nibble for each (top bits and sign), then four words of factors, which
// keep the scale in their top nibbles.
struct IQ1_M : OneBit {
  static constexpr int bytes = 56;

  static void decode(Block block, Tile& tile) {
    Half scale{0};
    for (int i = 0; i < 4; i++) {
      const int word = read_unaligned<uint16_t>(block + 48 + 2 * i);
      scale.bits |= word >> 12 << 4 * i;
      for (int b = 0; b < 2; b++) set_factors(tile, 2 * i + b, field(word, 3, 2 * b), field(word, 3, 2 * b + 1));
    }
    tile.scales[0] = to_float(scale) / 8;
    for (int run = 0; run < 32; run++) {
      const int top = field(block[32 + run / 2], 4, run % 2);
      set_run<8>(tile, 8 * run, block.grid, block[run] | (top & 7) << 8, top & 8 ? 0xff : 0);
    }
  }
};

template <int Entries>
struct TwoBits : Decoder<Format::Shifted3> {
  static constexpr int grid_bytes = Entries * 8;
  static constexpr int8_t values[] = {8, 25, 43, 0, -8, -25, -43, 0};
};

// Scale, then for each 32 weights: four entries, and a word with their signs and the factor.
struct IQ2_XXS : TwoBits<256> {
  static constexpr int bytes = 66;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block) / 8;
    for (int run = 0; run < 32; run++) {
      const uint8_t* entries = block + 2 + run / 4 * 8;
      const uint32_t word = read_unaligned<uint32_t>(entries + 4);
      set_factors(tile, run / 4, word >> 28, word >> 28);
      set_run<8>(tile, 8 * run, block.grid, entries[run % 4], with_parity(field(word, 7, run % 4)));
    }
  }
};

// Scale, 32 words with an entry and its signs, the factors' nibbles.
struct IQ2_XS : TwoBits<512> {
  static constexpr int bytes = 74;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block) / 8;
    for (int b = 0; b < 8; b++) set_factors(tile, b, block[66 + b] & 15, block[66 + b] >> 4);
    for (int run = 0; run < 32; run++) {
      const int word = read_unaligned<uint16_t>(block + 2 + 2 * run);
      set_run<8>(tile, 8 * run, block.grid, word & 511, with_parity(word >> 9));
    }
  }
};

// Scale, 32 low bytes of entries, their signs, their top bit pairs, the factors' nibbles.
struct IQ2_S : TwoBits<1024> {
  static constexpr int bytes = 82;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block) / 8;
    for (int b = 0; b < 8; b++) set_factors(tile, b, block[74 + b] & 15, block[74 + b] >> 4);
    for (int run = 0; run < 32; run++)
      set_run<8>(tile, 8 * run, block.grid, block[2 + run] | field(block[66 + run / 4], 2, run % 4) << 8, block[34 + run]);
  }
};

// Scale, 64 entries, then for each 32 weights a word with their signs and the factor.
struct IQ3_XXS : Decoder<Format::Shifted4> {
  static constexpr int bytes = 98, grid_bytes = 256 * 4;
  static constexpr int8_t values[] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block) / 4;
    for (int run = 0; run < 64; run++) {
      const uint32_t word = read_unaligned<uint32_t>(block + 66 + run / 8 * 4);
      set_factors(tile, run / 8, word >> 28, word >> 28);
      set_run<4>(tile, 4 * run, block.grid, block[2 + run], with_parity(field(word, 7, run / 2 % 4)) >> run % 2 * 4);
    }
  }
};

// Scale, 64 low bytes of entries, their top bits, 32 bytes of signs, a factor's nibble for each 32 weights.
struct IQ3_S : Decoder<Format::Shifted4> {
  static constexpr int bytes = 110, grid_bytes = 512 * 4;
  static constexpr int8_t values[] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block);
    for (int run = 0; run < 64; run++) {
      const int factor = field(block[106 + run / 16], 4, run / 8 % 2);
      set_factors(tile, run / 8, factor, factor);
      const int entry = block[2 + run] | field(block[66 + run / 8], 1, run % 8) << 8;
      set_run<4>(tile, 4 * run, block.grid, entry, field(block[74 + run / 2], 4, run % 2));
    }
  }
};

}  // namespace spec::decoders
