// Writes and reads one row's part of a block with entries (tile_format.h), without vectors.
#pragma once

#include <cstdlib>

#include "tile_format.h"

namespace spec {

// Where byte `index` of a row's entries lies in its block.
template <Format F>
int entry_byte_at(int lane, int index) {
  constexpr Layout layout = layout_of(F);
  const int size = piece_bits(layout.entry_bytes, 8 * index) / 8;
  return layout.entries_at + index / size * size * kPanelRows + lane * size + index % size;
}

template <Format F>
void write_entries(const uint16_t* entries, uint32_t signs, int lane, uint8_t* block) {
  constexpr Layout layout = layout_of(F);
  uint64_t string[2] = {};
  for (int i = 0; i < kBlockInputs / layout.run; i++) {
    const int at = i * layout.entry_bits;
    string[at / 64] |= uint64_t{entries[i]} << at % 64;
    if (at % 64 + layout.entry_bits > 64) string[1] |= entries[i] >> (64 - at % 64);
  }
  for (int i = 0; i < layout.entry_bytes; i++) block[entry_byte_at<F>(lane, i)] = static_cast<uint8_t>(string[i / 8] >> i % 8 * 8);
  if constexpr (layout.signs) {
    uint32_t plane = 0;
    // The product spreads four bits over a word's bytes.
    for (int quad = 0; quad < kQuads; quad++) plane |= ((signs >> 4 * quad & 15) * 0x00204081 & 0x01010101) << quad;
    reinterpret_cast<uint32_t*>(block + layout.factor_bytes)[lane] = plane;
  }
}

template <Format F>
int code_from_entry(const uint8_t* block, const Codebook& codebook, int lane, int input) {
  constexpr Layout layout = layout_of(F);
  const int first = input / layout.run * layout.entry_bits, within = input % layout.run;
  uint32_t entry = 0;
  for (int i = (first + layout.entry_bits - 1) / 8; i >= first / 8; i--) entry = entry << 8 | block[entry_byte_at<F>(lane, i)];
  entry = entry >> first % 8 & ((1u << layout.entry_bits) - 1);
  const int sign = layout.signs ? block[layout.factor_bytes + 4 * lane + input % 4] >> input / 4 & 1 : 0;
  if constexpr (layout.pair_entries) return codebook.grid[entry >> within / 2 * 5 & 31] >> within % 2 * 8 & 15;
  if constexpr (layout.table) return (codebook.grid[entry] >> (within % 4 * 8 + within / 4 * 4) & 15) | sign << (layout.bits - 1);
  uint32_t state = entry + kTrellisStart;
  for (int i = 0; i <= within; i++) state *= kTrellisMultiplier;
  const int value = static_cast<int>((state & kTrellisBits) * 0x01010101 >> 24) - 126;
  return layout.zero + (!layout.signs ? value : sign ? -std::abs(value) : std::abs(value));
}

}  // namespace spec
