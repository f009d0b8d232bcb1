// GGUF types whose 4-bit codes index a table.
#pragma once

#include <cmath>

#include "decoders/decoder.h"

namespace spec::decoders {

struct NonlinearValues {
  static constexpr int8_t values[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
};

// Twice the values of a 4-bit float.
struct TinyFloatValues {
  static constexpr int8_t values[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
};

// Scale, nibbles.
struct IQ4_NL : Decoder<Format::Table4>, NonlinearValues {
  static constexpr int bytes = 18;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    split_nibbles(block + 2, tile.codes[0]);
  }
};

// Scale, the factors' top bit pairs, their nibbles, the codes' nibbles.
struct IQ4_XS : Decoder<Format::NestedTable4>, NonlinearValues {
  static constexpr int bytes = 136;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block);
    for (int b = 0; b < 8; b++) {
      tile.factors[b][0] = (field(block[4 + b / 2], 4, b % 2) | field(block[2 + b / 4], 2, b % 4) << 4) - 32;
      split_nibbles(block + 8 + 16 * b, tile.codes[b]);
    }
  }
};

// An exponent, nibbles. The scale is 2^(exponent - 128), whose two least values are subnormal.
struct MXFP4 : Decoder<Format::Micro4>, TinyFloatValues {
  static constexpr int bytes = 17;

  static void decode(Block block, Tile& tile) {
    tile.scales[0] = BFloat{static_cast<uint16_t>(block[0] < 2 ? 0x20 << block[0] : (block[0] - 1) << 7)};
    split_nibbles(block + 1, tile.codes[0]);
  }
};

// Four unsigned E4M3 scales, then 8 bytes of nibbles for each.
struct NVFP4 : Decoder<Format::PairedMicro4>, TinyFloatValues {
  static constexpr int bytes = 36, tiles_per_block = 2;

  static void decode(Block block, Tile& tile) {
    for (int g = 0; g < 2; g++) {
      const int group = 2 * block.part + g, code = block[group], exponent = field(code >> 3, 4, 0);
      const float scale = std::ldexp(static_cast<float>((code & 7) + (exponent ? 8 : 0)), (exponent ? exponent : 1) - 11);
      tile.scales[g] = BFloat{static_cast<uint16_t>(code == 0x7f ? 0 : bit_cast<uint32_t>(scale) >> 16)};
      for (int i = 0; i < 16; i++) tile.codes[0][16 * g + i] = field(block[4 + 8 * group + i % 8], 4, i / 8);
    }
  }
};

}  // namespace spec::decoders
