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

// For the types in which 32 weights share their factor and their shift bit.
template <Format F>
void set_block(DecodedTile<F>& tile, int block, int factor, int shifted) {
  tile.factors[block][0] = tile.factors[block][1] = factor;
  tile.shifts |= shifted * 3 << 2 * block;
}

// The byte's lowest bit is the shift bit.
template <Format F>
void set_odd_factor(DecodedTile<F>& tile, int block, int byte) {
  set_block(tile, block, (byte & 0xfe) - 127, byte & 1);
}

struct TwoBitValues {
  static constexpr int8_t values[] = {-31, -13, 1, 17};
};

struct ThreeBitValues {
  static constexpr int8_t values[] = {-63, -40, -23, -10, 1, 13, 28, 47};
};

struct IQ2_K : Decoder<Format::Shifted2>, TwoBitValues {
  static constexpr int bytes = 76, shift = 5;

  static void decode(Block block, Tile& tile) {
    read_ik_head(block, tile);
    for (int g = 0; g < 16; g++) tile.factors[g / 2][g % 2] = field(block[4 + g / 2], 4, g % 2) - 8;
    add_fields<2>(block + 12, 0, tile.codes);
  }
};

struct IQ3_K : Decoder<Format::Shifted3>, ThreeBitValues {
  static constexpr int bytes = 110, shift = 4;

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
      set_odd_factor(tile, b, block[b]);
      split_nibbles(block + 8 + 16 * b, tile.codes[b]);
    }
  }
};

// The same with five bits: their nibbles, and then their top bits.
struct IQ5_KS : IQ5_K {
  static constexpr int bytes = 168, row_prefix = 4;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<float>(block.row);
    for (int b = 0; b < 8; b++) set_odd_factor(tile, b, block[b]);
    add_fields<4>(block + 8, 0, tile.codes);
    add_fields<1>(block + 136, 4, tile.codes);
  }
};

// Each 32 weights are eight 16-bit words. Their lowest bits make IQ4_KS's byte, and the rest, Gray-coded, its nibbles.
struct IQ4_KSS : Decoder<Format::BlockShifted4>, NonlinearValues {
  static constexpr int bytes = 128, row_prefix = 4, shift = 4;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<float>(block.row);
    for (int b = 0; b < 8; b++) {
      uint16_t nibbles[8];
      int lowest = 0;
      for (int i = 0; i < 8; i++) {
        const int word = read_unaligned<uint16_t>(block + 16 * b + 2 * i), rest = word & ~1;
        lowest |= (word & 1) << i;
        nibbles[i] = static_cast<uint16_t>(rest ^ rest >> 1);
      }
      set_odd_factor(tile, b, lowest);
      split_nibbles(reinterpret_cast<const uint8_t*>(nibbles), tile.codes[b]);
    }
  }
};

// In the next three, a row starts with a float16 scale.
// A byte of shift bits, one of the factors' top bits, their nibbles, the codes.
struct IQ2_KS : Decoder<Format::BlockShifted2>, TwoBitValues {
  static constexpr int bytes = 70, row_prefix = 2, shift = 5;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block.row);
    for (int b = 0; b < 8; b++)
      set_block(tile, b, (field(block[2 + b / 2], 4, b % 2) | field(block[1], 1, b) << 4) - 16, field(block[0], 1, b));
    add_fields<2>(block + 6, 0, tile.codes);
  }
};

// A byte of the factors' top bits, one of shift bits, the factors' nibbles, the codes' bit pairs, their top bits.
struct IQ3_KS : Decoder<Format::BlockShifted3>, ThreeBitValues {
  static constexpr int bytes = 102, row_prefix = 2, shift = 4;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block.row);
    for (int b = 0; b < 8; b++)
      set_block(tile, b, (field(block[2 + b % 4], 4, b / 4) | field(block[0], 1, b) << 4) - 16, field(block[1], 1, b));
    add_fields<2>(block + 6, 0, tile.codes);
    add_fields<1>(block + 70, 2, tile.codes);
  }
};

// Five bits pick a pair of weights: the factors' top bit pairs, their nibbles, the pairs' nibbles, their top bits.
struct IQ2_KL : Decoder<Format::UnsignedGrid2>, ThreeBitValues {
  static constexpr int bytes = 86, row_prefix = 2;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block.row);
    for (int b = 0; b < 8; b++) {
      tile.factors[b][0] = (field(block[2 + b % 4], 4, b / 4) | field(block[b / 4], 2, b % 4) << 4) - 32;
      const auto pair = [&](int i) { return field(block[6 + b / 2 * 16 + i], 4, b % 2) | field(block[70 + i], 1, b) << 4; };
      for (int i = 0; i < 16; i += 2) set_run(tile, 32 * b + 2 * i, pair(i) | pair(i + 1) << 5);
    }
  }
};

// Scale, the top bit pairs, nibbles.
struct Q6_0 : Decoder<Format::Sym6> {
  static constexpr int bytes = 26;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    split_nibbles(block + 10, tile.codes[0]);
    for (int i = 0; i < 32; i++) tile.codes[0][i] |= field(block[2 + i % 8], 2, i / 8 % 2 * 2 + i / 16) << 4;
  }
};

}  // namespace spec::decoders
