// ik_llama.cpp's types: a table, a factor for each 16 weights, and a bit that shifts their table.
#pragma once

#include "decoders/table_codes.h"

namespace spec::decoders {

// Most start with the scale and the shift bits.
template <Format F>
void read_ik_head(const uint8_t* block, DecodedTile<F>& tile) {
  tile.scales[0] = half_at(block);
  tile.shifts = read_unaligned<uint16_t>(block + 2);
}

// 4 bytes of top bit pairs, then 8 of nibbles.
inline void read_six_bit_factors(const uint8_t* bytes, int8_t (*factors)[2]) {
  for (int g = 0; g < 16; g++)
    factors[g / 2][g % 2] = (field(bytes[4 + g / 2], 4, g % 2) | field(bytes[g / 4], 2, g % 4) << 4) - 32;
}

struct IQ2_K : Decoder<Format::Shifted2> {
  static constexpr int bytes = 76, shift = 5;
  static constexpr int8_t values[] = {-31, -13, 1, 17};

  static void decode(Block block, Tile& tile) {
    read_ik_head(block, tile);
    for (int g = 0; g < 16; g++) tile.factors[g / 2][g % 2] = field(block[4 + g / 2], 4, g % 2) - 8;
    add_fields<2>(block + 12, 0, tile.codes);
  }
};

struct IQ3_K : Decoder<Format::Shifted3> {
  static constexpr int bytes = 110, shift = 4;
  static constexpr int8_t values[] = {-63, -40, -23, -10, 1, 13, 28, 47};

  static void decode(Block block, Tile& tile) {
    read_ik_head(block, tile);
    for (int g = 0; g < 16; g++) {
      const int sign = field(block[4 + g / 8], 1, g % 8) ? -1 : 1;
      tile.factors[g / 2][g % 2] = sign * (2 * field(block[6 + g / 2], 4, g % 2) + 1);
    }
    add_fields<2>(block + 14, 0, tile.codes);
    add_fields<1>(block + 78, 2, tile.codes);
  }
};

struct IQ4_K : Decoder<Format::Shifted4>, NonlinearValues {
  static constexpr int bytes = 144, shift = 4;

  static void decode(Block block, Tile& tile) {
    read_ik_head(block, tile);
    read_six_bit_factors(block + 4, tile.factors);
    for (int b = 0; b < 8; b++) split_nibbles(block + 16 + 16 * b, tile.codes[b]);
  }
};

struct IQ5_K : Decoder<Format::Shifted5> {
  static constexpr int bytes = 176, shift = 2;
  static constexpr int8_t values[] = {-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36, -30, -24, -18, -12, -6,
                                      -1,   5,    11,   17,  23,  29,  36,  43,  51,  59,  68,  77,  87,  97,  109, 121};

  static void decode(Block block, Tile& tile) {
    read_ik_head(block, tile);
    read_six_bit_factors(block + 4, tile.factors);
    add_fields<4>(block + 16, 0, tile.codes);
    add_fields<1>(block + 144, 4, tile.codes);
  }
};

// By the table that ik_llama.cpp's quantizer and products use, not its dequantizer's cubic.
struct IQ6_K : Decoder<Format::Shifted6> {
  static constexpr int bytes = 212, shift = 1;
  static constexpr int8_t values[] = {-127, -121, -115, -109, -104, -98, -93, -88, -84, -79, -74, -70, -66, -62, -58, -54,
                                      -51,  -47,  -44,  -40,  -37,  -34, -31, -28, -25, -22, -19, -16, -13, -11, -8,  -5,
                                      -2,   0,    3,    6,    9,    12,  14,  17,  20,  23,  27,  30,  33,  36,  40,  44,
                                      47,   51,   55,   59,   63,   68,  72,  77,  82,  87,  92,  98,  103, 109, 115, 121};

  static void decode(Block block, Tile& tile) {
    read_ik_head(block, tile);
    std::memcpy(tile.factors, block + 4, 16);
    add_fields<4>(block + 20, 0, tile.codes);
    add_fields<2>(block + 148, 4, tile.codes);
  }
};

// A row starts with its one scale. A block is a byte for each 32 weights (factor and shift bit), then nibbles.
struct IQ4_KS : Decoder<Format::Shifted4>, NonlinearValues {
  static constexpr int bytes = 136, row_prefix = 4, shift = 4;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<float>(block.row);
    for (int b = 0; b < 8; b++) {
      tile.factors[b][0] = tile.factors[b][1] = (block[b] & 0xfe) - 127;
      tile.shifts |= (block[b] & 1) * 3 << 2 * b;
      split_nibbles(block + 8 + 16 * b, tile.codes[b]);
    }
  }
};

// IQ4_K or IQ5_K, with four rows' blocks interleaved: scales, shift bits, the factors' top bit pairs,
// their nibbles, the codes' nibbles, [their fifth bits].
template <class Plain>
struct FourRows : Plain {
  static constexpr int rows_together = 4;

  static void decode(Block block, typename Plain::Tile& tile) {
    const int row = block.part;
    tile.scales[0] = half_at(block + 2 * row);
    for (int g = 0; g < 16; g++) {
      const int b = g / 2, half = g % 2, at = 4 * g + row;
      tile.shifts |= field(block[8 + 4 * half + row], 1, b) << g;
      tile.factors[b][half] = (field(block[32 + at % 32], 4, at / 32) | field(block[16 + at % 16], 2, at / 16) << 4) - 32;
      for (int i = 0; i < 16; i++) {
        const int nibble = i / 8, odd_quad = i / 4 % 2, column = 4 * row + i % 4;
        int code = field(block[64 + 64 * b + 32 * odd_quad + 16 * half + column], 4, nibble);
        if (Plain::format == Format::Shifted5) code |= field(block[576 + 16 * b + column], 1, 4 * odd_quad + 2 * half + nibble) << 4;
        tile.codes[b][16 * half + i] = code;
      }
    }
  }
};

}  // namespace spec::decoders
