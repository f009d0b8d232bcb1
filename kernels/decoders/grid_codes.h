// GGUF types that pick runs of 4 or 8 weights from a grid. The grids are in spec/kernels/grids.py.
#pragma once

#include "decoders/decoder.h"

namespace spec::decoders {

// The eighth sign makes the count of negative weights even.
inline int with_parity(int signs) {
  int parity = signs ^ signs >> 4;
  parity ^= parity >> 2;
  return signs | ((parity ^ parity >> 1) & 1) << 7;
}

template <Format F>
void set_factors(DecodedTile<F>& tile, int block, int first, int second) {
  tile.factors[block][0] = first;
  tile.factors[block][1] = second;
}

template <Format F>
struct OddFactors : Decoder<F> {
  static constexpr int factor_of(int nibble) { return 2 * nibble + 1; }
  static constexpr float factor_unit = 0.125f;
};

// A weight is -1, 0 or 1, plus an eighth, or minus one if the entry's bit 11 is set.
struct OneBit {
  static constexpr int8_t values[] = {-7, 1, 9, 0, -9, -1, 7, 0};
};

// Scale, 32 low bytes of entries, then for each 32 weights: four entries' top bits, the factor and the sign.
struct IQ1_S : OddFactors<Format::Grid1>, OneBit {
  static constexpr int bytes = 50;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    for (int run = 0; run < 32; run++) {
      const int top = read_unaligned<uint16_t>(block + 34 + run / 4 * 2);
      set_factors(tile, run / 4, field(top, 3, 4), field(top, 3, 4));
      set_run(tile, 8 * run, block[2 + run] | field(top, 3, run % 4) << 8 | top >> 15 << 11);
    }
  }
};

// 32 low bytes of entries, a nibble for each (top bits and sign), then four words of factors, which
// keep the scale in their top nibbles.
struct IQ1_M : OddFactors<Format::PairedGrid1>, OneBit {
  static constexpr int bytes = 56;

  static void decode(Block block, Tile& tile) {
    Half scale{0};
    for (int i = 0; i < 4; i++) {
      const int word = read_unaligned<uint16_t>(block + 48 + 2 * i);
      scale.bits |= word >> 12 << 4 * i;
      for (int b = 0; b < 2; b++) set_factors(tile, 2 * i + b, field(word, 3, 2 * b), field(word, 3, 2 * b + 1));
    }
    tile.scales[0] = scale;
    for (int run = 0; run < 32; run++) {
      const int top = field(block[32 + run / 2], 4, run % 2);
      set_run(tile, 8 * run, block[run] | top << 8);
    }
  }
};

struct TwoBits {
  static constexpr int8_t values[] = {8, 25, 43, 0, -8, -25, -43, 0};
};

// Scale, then for each 32 weights: four entries, and a word with their signs and the factor.
struct IQ2_XXS : OddFactors<Format::Grid2>, TwoBits {
  static constexpr int bytes = 66;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    for (int run = 0; run < 32; run++) {
      const uint8_t* entries = block + 2 + run / 4 * 8;
      const uint32_t word = read_unaligned<uint32_t>(entries + 4);
      set_factors(tile, run / 4, word >> 28, word >> 28);
      set_run(tile, 8 * run, entries[run % 4], with_parity(field(word, 7, run % 4)));
    }
  }
};

// Scale, 32 words with an entry and its signs, the factors' nibbles.
struct IQ2_XS : OddFactors<Format::PairedGrid2>, TwoBits {
  static constexpr int bytes = 74;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    for (int b = 0; b < 8; b++) set_factors(tile, b, block[66 + b] & 15, block[66 + b] >> 4);
    for (int run = 0; run < 32; run++) {
      const int word = read_unaligned<uint16_t>(block + 2 + 2 * run);
      set_run(tile, 8 * run, word & 511, with_parity(word >> 9));
    }
  }
};

// Scale, 32 low bytes of entries, their signs, their top bit pairs, the factors' nibbles.
struct IQ2_S : OddFactors<Format::PairedGrid2>, TwoBits {
  static constexpr int bytes = 82;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    for (int b = 0; b < 8; b++) set_factors(tile, b, block[74 + b] & 15, block[74 + b] >> 4);
    for (int run = 0; run < 32; run++)
      set_run(tile, 8 * run, block[2 + run] | field(block[66 + run / 4], 2, run % 4) << 8, block[34 + run]);
  }
};

// Scale, 64 entries, then for each 32 weights a word with their signs and the factor.
struct IQ3_XXS : OddFactors<Format::Grid3> {
  static constexpr int bytes = 98;
  static constexpr float factor_unit = 0.25f;
  static constexpr int8_t values[] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    for (int run = 0; run < 64; run++) {
      const uint32_t word = read_unaligned<uint32_t>(block + 66 + run / 8 * 4);
      set_factors(tile, run / 8, word >> 28, word >> 28);
      set_run(tile, 4 * run, block[2 + run], with_parity(field(word, 7, run / 2 % 4)) >> run % 2 * 4);
    }
  }
};

// Scale, 64 low bytes of entries, their top bits, 32 bytes of signs, a factor's nibble for each 32 weights.
struct IQ3_S : OddFactors<Format::Grid3> {
  static constexpr int bytes = 110;
  static constexpr float factor_unit = 1;
  static constexpr int8_t values[] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    for (int run = 0; run < 64; run++) {
      const int factor = field(block[106 + run / 16], 4, run / 8 % 2);
      set_factors(tile, run / 8, factor, factor);
      const int entry = block[2 + run] | field(block[66 + run / 8], 1, run % 8) << 8;
      set_run(tile, 4 * run, entry, field(block[74 + run / 2], 4, run % 2));
    }
  }
};

}  // namespace spec::decoders
