// ik_llama.cpp's _R4 and _R8 types. A block holds that many rows of a plain type, whose fields take turns.
// Each starts with the rows' scales. Codes lie in runs of four bytes for each row.
#pragma once

#include "decoders/ik_codes.h"
#include "decoders/linear_codes.h"

namespace spec::decoders {

template <class Plain, int Rows>
struct Interleaved : Plain {
  static constexpr int rows_together = Rows;
};

// Each of these reads the part of input `i` of one row from the codes of 32 inputs of four rows.
inline int nibble_of_four(const uint8_t* bytes, int row, int i) { return field(bytes[i / 4 % 2 * 32 + i / 16 * 16 + 4 * row + i % 4], 4, i / 8 % 2); }
inline int pair_of_four(const uint8_t* bytes, int row, int i) { return field(bytes[i / 16 * 16 + 4 * row + i % 4], 2, i / 4 % 4); }
inline int third_bit_of_four(const uint8_t* bytes, int row, int i) { return field(bytes[4 * row + i % 4], 1, i / 4) << 2; }
inline int fifth_bit_of_four(const uint8_t* bytes, int row, int i) {
  return field(bytes[4 * row + i % 4], 1, i / 4 % 2 * 4 + i / 8) << 4;
}

// Calls code(block, input) for every weight of a tile.
template <Format F, class Code>
void set_codes(DecodedTile<F>& tile, const Code& code) {
  for (int b = 0; b < layout_of(F).blocks; b++)
    for (int i = 0; i < kBlockInputs; i++) tile.codes[b][i] = static_cast<uint8_t>(code(b, i));
}

// Of 64 six-bit factors, as 16 bytes of top bit pairs and then 32 of nibbles.
inline int six_bit_factor(const uint8_t* bytes, int at) {
  return (field(bytes[16 + at % 32], 4, at / 32) | field(bytes[at % 16], 2, at / 16) << 4) - 32;
}

// Four bytes for the rows' first groups of each block, and four for their second.
template <Format F>
void read_shifts_of_four(const uint8_t* bytes, int row, DecodedTile<F>& tile) {
  for (int g = 0; g < 16; g++) tile.shifts |= field(bytes[g % 2 * 4 + row], 1, g / 2) << g;
}

// Q4_0 or MXFP4. A row's own block is gathered, and decoded as usual.
template <class Plain>
struct EightRowNibbles : Interleaved<Plain, 8> {
  static void decode(Block block, typename Plain::Tile& tile) {
    constexpr int head = Plain::bytes - 16;
    uint8_t own[Plain::bytes];
    std::memcpy(own, block + head * block.part, head);
    for (int run = 0; run < 4; run++) std::memcpy(own + head + 4 * run, block + 8 * head + 32 * run + 4 * block.part, 4);
    Plain::decode({own, nullptr, 0}, tile);
  }
};

struct Q5_0_R4 : Interleaved<Simple<Format::Sym5>, 4> {
  static void decode(Block block, Tile& tile) {
    const int row = block.part;
    tile.scales[0] = read_unaligned<Half>(block + 2 * row);
    set_codes(tile, [&](int, int i) {
      return nibble_of_four(block + 24, row, i) | field(block[8 + 4 * row + i % 4], 1, i / 8 % 2 * 4 + i / 4 % 2 * 2 + i / 16) << 4;
    });
  }
};

struct Q6_0_R4 : Interleaved<Q6_0, 4> {
  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
    set_codes(tile, [&](int, int i) { return nibble_of_four(block + 40, block.part, i) | pair_of_four(block + 8, block.part, i) << 4; });
  }
};

struct Q8_0_R8 : Interleaved<Q8_0, 8> {
  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
    set_codes(tile, [&](int, int i) { return block[16 + i / 4 * 32 + 4 * block.part + i % 4] ^ 0x80; });
  }
};

struct IQ4_NL_R4 : Interleaved<IQ4_NL, 4> {
  static void decode(Block block, Tile& tile) {
    tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
    set_codes(tile, [&](int, int i) { return nibble_of_four(block + 8, block.part, i); });
  }
};

struct IQ4_XS_R8 : Interleaved<IQ4_XS, 8> {
  static void decode(Block block, Tile& tile) {
    const int row = block.part;
    tile.scales[0] = read_unaligned<Half>(block + 2 * row);
    for (int b = 0; b < 8; b++) tile.factors[b][0] = six_bit_factor(block + 16, 8 * b + row);
    set_codes(tile, [&](int b, int i) { return field(block[64 + 128 * b + i / 8 * 32 + 4 * row + i % 4], 4, i / 4 % 2); });
  }
};

// Four scales, and then four negated offsets.
template <Format F>
void read_affine_scales_of_four(Block block, DecodedTile<F>& tile) {
  tile.scales[0] = read_unaligned<Half>(block + 2 * block.part);
  tile.scales[1] = Half{static_cast<uint16_t>(read_unaligned<uint16_t>(block + 8 + 2 * block.part) ^ 0x8000)};
}

struct Q2_K_R4 : Interleaved<Q2_K, 4> {
  static void decode(Block block, Tile& tile) {
    read_affine_scales_of_four(block, tile);
    for (int g = 0; g < 16; g++) tile.factors[g / 2][g % 2] = block[16 + 4 * g + block.part];
    set_codes(tile, [&](int b, int i) { return pair_of_four(block + 80 + 32 * b, block.part, i); });
  }
};

// Factors, the codes' top bits, their bit pairs.
struct Q3_K_R4 : Interleaved<Q3_K, 4> {
  static void decode(Block block, Tile& tile) {
    const int row = block.part;
    tile.scales[0] = half_at(block + 2 * row);
    for (int g = 0; g < 16; g++) tile.factors[g / 2][g % 2] = six_bit_factor(block + 8, 4 * g + row);
    set_codes(tile, [&](int b, int i) { return pair_of_four(block + 184 + 32 * b, row, i) | third_bit_of_four(block + 56 + 16 * b, row, i); });
  }
};

// Q4_K or Q5_K: the factors' top bit pairs, their nibbles, [fifth bits], the codes' nibbles.
template <Format F>
struct FourRowsAffineK : Interleaved<AffineK<F>, 4> {
  static void decode(Block block, DecodedTile<F>& tile) {
    constexpr bool five = layout_of(F).bits == 5;
    const int row = block.part;
    read_affine_scales_of_four(block, tile);
    for (int b = 0; b < 8; b++) {
      const int at = 4 * b + row;
      for (int kind = 0; kind < 2; kind++)
        tile.factors[b][kind] = field(block[32 + at], 4, kind) | field(block[16 + at % 16], 2, at / 16 * 2 + kind) << 4;
    }
    set_codes(tile, [&](int b, int i) {
      const int fifth = five ? field(block[64 + 16 * b + 4 * row + i % 4], 1, i / 16 * 4 + i / 4 % 2 * 2 + i / 8 % 2) : 0;
      return nibble_of_four(block + (five ? 192 : 64) + 64 * b, row, i) | fifth << 4;
    });
  }
};

// Factors, the codes' top bit pairs, their nibbles.
struct Q6_K_R4 : Interleaved<Q6_K, 4> {
  static void decode(Block block, Tile& tile) {
    const int row = block.part;
    tile.scales[0] = read_unaligned<Half>(block + 2 * row);
    for (int g = 0; g < 16; g++) tile.factors[g / 2][g % 2] = block[8 + 4 * g + row];
    set_codes(tile, [&](int b, int i) {
      const int top = field(block[72 + 32 * b + i / 16 * 16 + 4 * row + i % 4], 2, i / 4 % 2 * 2 + i / 8 % 2);
      return nibble_of_four(block + 328 + 64 * b, row, i) | top << 4;
    });
  }
};

// Shift bits, the factors' nibbles, the codes.
struct IQ2_K_R4 : Interleaved<IQ2_K, 4> {
  static void decode(Block block, Tile& tile) {
    const int row = block.part;
    tile.scales[0] = half_at(block + 2 * row);
    read_shifts_of_four(block + 8, row, tile);
    for (int g = 0; g < 16; g++) tile.factors[g / 2][g % 2] = field(block[16 + (4 * g + row) % 32], 4, g / 8) - 8;
    set_codes(tile, [&](int b, int i) { return pair_of_four(block + 48 + 32 * b, row, i); });
  }
};

// Shift bits, the factors' signs, their nibbles, the codes' bit pairs, their top bits.
struct IQ3_K_R4 : Interleaved<IQ3_K, 4> {
  static void decode(Block block, Tile& tile) {
    const int row = block.part;
    tile.scales[0] = half_at(block + 2 * row);
    read_shifts_of_four(block + 8, row, tile);
    for (int g = 0; g < 16; g++) {
      const int at = 4 * g + row, sign = field(block[16 + at % 8], 1, at / 8) ? -1 : 1;
      tile.factors[g / 2][g % 2] = sign * (2 * field(block[24 + at % 32], 4, at / 32) + 1);
    }
    set_codes(tile, [&](int b, int i) { return pair_of_four(block + 56 + 32 * b, row, i) | third_bit_of_four(block + 312 + 16 * b, row, i); });
  }
};

// The nibbles of 256 inputs, and then any fifth bits.
template <Format F>
void read_table_codes_of_four(const uint8_t* bytes, int row, DecodedTile<F>& tile) {
  set_codes(tile, [&](int b, int i) {
    return nibble_of_four(bytes + 64 * b, row, i) | (layout_of(F).bits == 5 ? fifth_bit_of_four(bytes + 512 + 16 * b, row, i) : 0);
  });
}

// IQ4_K or IQ5_K: shift bits, factors, codes.
template <class Plain>
struct FourRowsK : Interleaved<Plain, 4> {
  static void decode(Block block, typename Plain::Tile& tile) {
    tile.scales[0] = half_at(block + 2 * block.part);
    read_shifts_of_four(block + 8, block.part, tile);
    for (int g = 0; g < 16; g++) tile.factors[g / 2][g % 2] = six_bit_factor(block + 16, 4 * g + block.part);
    read_table_codes_of_four(block + 64, block.part, tile);
  }
};

// IQ4_KS or IQ5_KS, whose four scales come before the rows.
template <class Plain>
struct FourRowsKs : Interleaved<Plain, 4> {
  static void decode(Block block, typename Plain::Tile& tile) {
    tile.scales[0] = read_unaligned<float>(block.row + 4 * block.part);
    for (int b = 0; b < 8; b++) set_odd_factor(tile, b, block[4 * b + block.part]);
    read_table_codes_of_four(block + 32, block.part, tile);
  }
};

}  // namespace spec::decoders
