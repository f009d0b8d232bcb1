// GGUF types whose codes are evenly spaced.
#pragma once

#include "decoders/decoder.h"

namespace spec::decoders {

// Q4_0, Q4_1, Q5_0 and Q5_1: scale, [offset], [a fifth bit for each code], nibbles.
template <Format F>
struct Simple : Decoder<F> {
  using Tile = DecodedTile<F>;
  static constexpr Layout layout = layout_of(F);
  static constexpr int head = layout.affine ? 4 : 2;
  static constexpr int bytes = head + 4 * layout.bits;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    if (layout.affine) tile.scales[1] = read_unaligned<Half>(block + 2);
    split_nibbles(block + bytes - 16, tile.codes[0]);
    if (layout.bits == 5) {
      const uint32_t fifth = read_unaligned<uint32_t>(block + head);
      for (int i = 0; i < 32; i++) tile.codes[0][i] |= (fifth >> i & 1) << 4;
    }
  }
};

struct Q8_0 : Decoder<Format::Sym8> {
  static constexpr int bytes = 34;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    for (int i = 0; i < 32; i++) tile.codes[0][i] = block[2 + i] ^ 0x80;
  }
};

// Q4_K and Q5_K: scale, negated offset, sixteen 6-bit factors in 12 bytes, [32 bytes of fifth
// bits], 128 bytes of nibbles.
template <Format F>
struct AffineK : Decoder<F> {
  using Tile = DecodedTile<F>;
  static constexpr int bits = layout_of(F).bits;
  static constexpr int bytes = 16 + 32 * bits;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    tile.scales[1] = Half{static_cast<uint16_t>(read_unaligned<uint16_t>(block + 2) ^ 0x8000)};
    const uint8_t *packed = block + 4, *fifth = block + 16, *nibbles = block + bytes - 128;
    for (int b = 0; b < 4; b++) {
      for (int kind = 0; kind < 2; kind++) {
        const uint8_t early = packed[4 * kind + b];
        tile.factors[b][kind] = early & 63;
        tile.factors[b + 4][kind] = (packed[8 + b] >> 4 * kind & 15) | (early >> 6 << 4);
      }
    }
    for (int b = 0; b < 8; b++) {
      for (int i = 0; i < 32; i++) {
        const uint8_t low = nibbles[b / 2 * 32 + i] >> b % 2 * 4 & 15;
        tile.codes[b][i] = bits == 5 ? low | (fifth[i] >> b & 1) << 4 : low;
      }
    }
  }
};

// 128 bytes of nibbles, 64 of top bit pairs, 16 signed factors, scale.
struct Q6_K : Decoder<Format::NestedSym6> {
  static constexpr int bytes = 210;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 208);
    std::memcpy(tile.factors, block + 192, 16);
    for (int b = 0; b < 8; b++) {
      const uint8_t *nibbles = block + b / 4 * 64 + b % 2 * 32, *top = block + 128 + b / 4 * 32;
      for (int i = 0; i < 32; i++)
        tile.codes[b][i] = (nibbles[i] >> b % 4 / 2 * 4 & 15) | (top[i] >> b % 4 * 2 & 3) << 4;
    }
  }
};

// 16 bytes of factor pairs, 64 of codes, scale, negated offset.
struct Q2_K : Decoder<Format::NestedAffine2> {
  static constexpr int bytes = 84;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 80);
    tile.scales[1] = Half{static_cast<uint16_t>(read_unaligned<uint16_t>(block + 82) ^ 0x8000)};
    std::memcpy(tile.factors, block, 16);
    add_fields<2>(block + 16, 0, tile.codes);
  }
};

// 32 bytes of top bits, 64 of bit pairs, sixteen 6-bit factors in 12 bytes, scale.
struct Q3_K : Decoder<Format::Shifted3> {
  static constexpr int bytes = 110;
  static constexpr int8_t values[] = {-4, -3, -2, -1, 0, 1, 2, 3};

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block + 108);
    for (int g = 0; g < 16; g++)
      tile.factors[g / 2][g % 2] = (field(block[96 + g % 8], 4, g / 8) | field(block[104 + g % 4], 2, g / 4) << 4) - 32;
    add_fields<2>(block + 32, 0, tile.codes);
    add_fields<1>(block, 2, tile.codes);
  }
};

// 64 bytes of bit pairs, scale.
struct TQ2_0 : Decoder<Format::Shifted2> {
  static constexpr int bytes = 66;
  static constexpr int8_t values[] = {-1, 0, 1, 2};

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block + 64);
    std::memset(tile.factors, 1, sizeof tile.factors);
    add_fields<2>(block, 0, tile.codes);
  }
};

// Runs of 32, 16 and 4 bytes, scale. A byte is a fraction whose base-3 digits are codes, a run's length apart.
struct TQ1_0 : TQ2_0 {
  static constexpr int bytes = 54;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = half_at(block + 52);
    std::memset(tile.factors, 1, sizeof tile.factors);
    const uint8_t* run = block;
    int at = 0;
    for (const int length : {32, 16, 4}) {
      for (int power = 1; power <= 81 && at < 256; power *= 3)
        for (int i = 0; i < length; i++, at++) tile.codes[at / 32][at % 32] = static_cast<uint8_t>(run[i] * power) * 3 >> 8;
      run += length;
    }
  }
};

}  // namespace spec::decoders
