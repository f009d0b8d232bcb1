// GGUF block types, each read into the terms of a tile format (tile_format.h). No weight changes.
//
// A decoder names its format and its block's size in the file, and fills a DecodedTile.
#pragma once

#include "half.h"
#include "tile_format.h"

namespace spec {

// One row of one tile.
struct DecodedTile {
  Half scale, offset;
  int8_t factors[8][2];
  uint8_t codes[8][kBlockInputs];
};

namespace decoders {

// 16 bytes hold codes 0-15 in their low nibbles and 16-31 in their high ones.
inline void split_nibbles(const uint8_t* bytes, uint8_t* codes) {
  uint8_t copy[16];  // tells the compiler that the two do not overlap
  std::memcpy(copy, bytes, sizeof copy);
  for (int i = 0; i < 16; i++) codes[i] = copy[i] & 15;
  for (int i = 0; i < 16; i++) codes[i + 16] = copy[i] >> 4;
}

// Q4_0, Q4_1, Q5_0 and Q5_1: scale, [offset], [a fifth bit for each code], nibbles.
template <Format F>
struct Simple {
  static constexpr Format format = F;
  static constexpr Layout layout = layout_of(F);
  static constexpr int head = layout.affine ? 4 : 2;
  static constexpr int bytes = head + 4 * layout.bits;

  static void decode(const uint8_t* block, DecodedTile& tile) {
    tile.scale = read_unaligned<Half>(block);
    if (layout.affine) tile.offset = read_unaligned<Half>(block + 2);
    split_nibbles(block + bytes - 16, tile.codes[0]);
    if (layout.bits == 5) {
      const uint32_t fifth = read_unaligned<uint32_t>(block + head);
      for (int i = 0; i < 32; i++) tile.codes[0][i] |= (fifth >> i & 1) << 4;
    }
  }
};

struct Q8_0 {
  static constexpr Format format = Format::Sym8;
  static constexpr int bytes = 34;

  static void decode(const uint8_t* block, DecodedTile& tile) {
    tile.scale = read_unaligned<Half>(block);
    for (int i = 0; i < 32; i++) tile.codes[0][i] = block[2 + i] ^ 0x80;
  }
};

// Q4_K and Q5_K: scale, negated offset, sixteen 6-bit factors in 12 bytes, [32 bytes of fifth
// bits], 128 bytes of nibbles.
template <Format F>
struct AffineK {
  static constexpr Format format = F;
  static constexpr int bits = layout_of(F).bits;
  static constexpr int bytes = 16 + 32 * bits;

  static void decode(const uint8_t* block, DecodedTile& tile) {
    tile.scale = read_unaligned<Half>(block);
    tile.offset = Half{static_cast<uint16_t>(read_unaligned<uint16_t>(block + 2) ^ 0x8000)};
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
struct Q6_K {
  static constexpr Format format = Format::NestedSym6;
  static constexpr int bytes = 210;

  static void decode(const uint8_t* block, DecodedTile& tile) {
    tile.scale = read_unaligned<Half>(block + 208);
    std::memcpy(tile.factors, block + 192, 16);
    for (int b = 0; b < 8; b++) {
      const uint8_t *nibbles = block + b / 4 * 64 + b % 2 * 32, *top = block + 128 + b / 4 * 32;
      for (int i = 0; i < 32; i++)
        tile.codes[b][i] = (nibbles[i] >> b % 4 / 2 * 4 & 15) | (top[i] >> b % 4 * 2 & 3) << 4;
    }
  }
};

}  // namespace decoders
}  // namespace spec
