// Gathers the kernels into a table. Included once per instruction set: see prelude.h.
#pragma once

#include <utility>

#include "simd/attend.h"
#include "simd/delta_rule.h"
#include "simd/float_product.h"
#include "simd/quantized_product.h"
#include "simd/repack.h"
#include "simd/rowwise.h"

namespace spec {
namespace {

float read_bytes(const uint8_t* bytes, size_t size) {
  Words seen = splat_word(0);
  for (const uint8_t* end = bytes + size; bytes < end; bytes += 256) {
    SPEC_UNROLL for (int line = 0; line < 256; line += 64) prefetch(bytes, kPrefetchBytes + line);
    SPEC_UNROLL for (size_t at = 0; at < 256; at += sizeof(Words)) seen = merge(seen, load_words(bytes + at));
  }
  return lane_sum(to_floats(seen));
}

using QuantizedFormats = std::make_integer_sequence<int, kFormatCount - static_cast<int>(Format::Sym4)>;

template <int... Quantized, int... Stored>
constexpr KernelTable table_with(const char* name, std::integer_sequence<int, Quantized...>, std::integer_sequence<int, Stored...>) {
  return {name,
          {float_product<float>, float_product<Half>, float_product<BFloat>,
           quantized_product<static_cast<Format>(static_cast<int>(Format::Sym4) + Quantized)>...},
          {repack_tiles<static_cast<FileLayout>(Stored)>...},
          rms_norm, quantize, silu_gate, gelu_gate, clamped_gate, cap_softly, sigmoid_gate, dot, convolve, delta_step,
          to_halves, round_entry, round_query, attend, merge_chunk, skip_below, read_bytes};
}

constexpr KernelTable make_table(const char* name) {
  return table_with(name, QuantizedFormats{}, std::make_integer_sequence<int, kFileLayoutCount>{});
}

}  // namespace
}  // namespace spec
