#include "weight_types.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

#include "decoders/grid_codes.h"
#include "decoders/ik_codes.h"
#include "decoders/interleaved_codes.h"
#include "decoders/interleaved_grids.h"
#include "decoders/linear_codes.h"
#include "decoders/table_codes.h"
#include "decoders/trellis_codes.h"
#include "entries.h"

namespace spec {
namespace {

// `words` points at word 0 of the row's lane.
template <Format F>
void write_codes(const uint8_t* codes, uint32_t* words) {
  constexpr int bits = layout_of(F).bits, low = layout_of(F).low_bits, high = bits - low;
  uint32_t packed[bits] = {};
  for (int quad = 0; quad < kQuads; quad++) {
    const uint32_t four = read_unaligned<uint32_t>(codes + 4 * quad);
    packed[plane_word(low, quad)] |= (four & plane_mask(low)) << plane_shift(low, quad);
    if constexpr (high > 0) packed[low + plane_word(high, quad)] |= (four >> low & plane_mask(high)) << plane_shift(high, quad);
  }
  for (int word = 0; word < bits; word++) words[word * kPanelRows] = packed[word];
}

int read_plane(const uint32_t* words, int bits, int input) {
  const uint32_t four = words[plane_word(bits, input / 4) * kPanelRows] >> plane_shift(bits, input / 4) & plane_mask(bits);
  return four >> input % 4 * 8 & 0xff;
}

template <class Decoder>
void pack_quantized(const uint8_t* source, int rows, int columns, uint8_t* tile) {
  constexpr Format format = Decoder::format;
  constexpr Layout layout = layout_of(format);
  constexpr int together = Decoder::rows_together, parts = Decoder::tiles_per_block;
  const int tiles = columns / layout.tile_inputs;
  const size_t row_bytes = Decoder::row_prefix + static_cast<size_t>(tiles / parts) * Decoder::bytes;
  for (int t = 0; t < tiles; t++, tile += layout.tile_bytes) {
    for (int lane = 0; lane < rows; lane++) {
      const uint8_t* row = source + (lane - lane % together) * row_bytes;
      const uint8_t* bytes = row + together * (Decoder::row_prefix + static_cast<size_t>(t / parts) * Decoder::bytes);
      decoders::DecodedTile<format> decoded;
      Decoder::decode({bytes, row, parts > 1 ? t % parts : lane % together}, decoded);
      for (int i = 0; i < layout.scales; i++) reinterpret_cast<ScaleOf<format>*>(tile)[i * kPanelRows + lane] = decoded.scales[i];
      if constexpr (layout.shifted) reinterpret_cast<uint16_t*>(tile + layout.scale_bytes)[lane] = decoded.shifts;
      for (int group = 0; layout.nibble_factors && group < layout.groups; group++) {
        uint32_t nibbles = 0;
        for (int b = 0; b < 8; b++) nibbles |= static_cast<uint32_t>(decoded.factors[b][group]) << 4 * b;
        reinterpret_cast<uint32_t*>(tile + layout.scale_bytes)[group * kPanelRows + lane] = nibbles;
      }
      uint8_t* block = tile + layout.head_bytes;
      for (int b = 0; b < layout.blocks; b++, block += layout.block_bytes) {
        for (int i = 0; i < layout.factors; i++) block[i * kPanelRows + lane] = decoded.factors[b][i];
        if constexpr (layout.run > 0) write_entries<format>(decoded.entries[b], decoded.signs[b], lane, block);
        else write_codes<format>(decoded.codes[b], reinterpret_cast<uint32_t*>(block + layout.factor_bytes) + lane);
      }
    }
  }
}

template <Format F>
int read_code(const uint8_t* block, const Codebook& codebook, int lane, int input) {
  constexpr Layout layout = layout_of(F);
  if constexpr (layout.run > 0) return code_from_entry<F>(block, codebook, lane, input);
  const uint32_t* words = reinterpret_cast<const uint32_t*>(block + layout.factor_bytes) + lane;
  const int low = layout.low_bits, high = layout.bits - low;
  return read_plane(words, low, input) | (high ? read_plane(words + low * kPanelRows, high, input) << low : 0);
}

template <Format F>
void unpack_quantized(const uint8_t* tile, const Codebook& codebook, int lane, int columns, float* out) {
  constexpr Layout layout = layout_of(F);
  for (int t = 0; t < columns / layout.tile_inputs; t++, tile += layout.tile_bytes) {
    const ScaleOf<F>* scales = reinterpret_cast<const ScaleOf<F>*>(tile) + lane;
    const int shifts = layout.shifted ? reinterpret_cast<const uint16_t*>(tile + layout.scale_bytes)[lane] : 0;
    for (int at = 0; at < layout.tile_inputs; at++) {
      const uint8_t* block = tile + layout.head_bytes + at / kBlockInputs * layout.block_bytes;
      const int input = at % kBlockInputs, group = input * layout.groups / kBlockInputs;
      float scale = to_float(scales[layout.affine || layout.nested ? 0 : group * kPanelRows]);
      float offset = layout.affine ? to_float(scales[kPanelRows]) : 0;
      if constexpr (layout.nested && layout.affine && layout.groups == 2) {
        scale *= block[group * kPanelRows + lane] & 15;
        offset *= block[group * kPanelRows + lane] >> 4;
      } else if constexpr (layout.nibble_factors) {
        const uint32_t nibbles = reinterpret_cast<const uint32_t*>(tile + layout.scale_bytes)[group * kPanelRows + lane];
        scale *= codebook.factor_unit * (codebook.factors[decoders::field(nibbles, 4, at / kBlockInputs)] - 128);
      } else if constexpr (layout.nested) {
        scale *= static_cast<int8_t>(block[group * kPanelRows + lane]);
        if (layout.affine) offset *= block[kPanelRows + lane];
      }
      int value = read_code<F>(block, codebook, lane, input);
      if (layout.table) value = codebook.values[value] + (shifts >> at / 16 & 1) * codebook.shift;
      *out++ = layout.affine ? scale * value + offset : scale * (value - layout.zero);
    }
  }
}

template <class T>
void pack_floats(const uint8_t* source, int rows, int columns, uint8_t* panel) {
  constexpr int kStrip = 64;  // columns transposed together, so that both sides stay in cache
  for (int strip = 0; strip < columns; strip += kStrip)
    for (int lane = 0; lane < rows; lane++)
      for (size_t column = strip, end = std::min(columns, strip + kStrip); column < end; column++)
        reinterpret_cast<T*>(panel)[column * kPanelRows + lane] =
            read_unaligned<T>(source + (static_cast<size_t>(lane) * columns + column) * sizeof(T));
}

template <class T>
void unpack_floats(const uint8_t* panel, const Codebook&, int lane, int columns, float* out) {
  const T* values = reinterpret_cast<const T*>(panel) + lane;
  for (int column = 0; column < columns; column++, values += kPanelRows) out[column] = to_float(*values);
}

template <class Decoder>
constexpr WeightType quantized(const char* name, FileLayout file_layout = FileLayout::Other) {
  constexpr Layout layout = layout_of(Decoder::format);
  Codebook codebook{{}, Decoder::shift, {}, Decoder::factor_unit, nullptr, {}};
  for (int i = 0; i < 16; i++) codebook.factors[i] = Decoder::factor_of(i) + 128;
  if constexpr (layout.table) {
    for (size_t i = 0; i < std::size(Decoder::values); i++) codebook.values[i] = Decoder::values[i] + layout.zero;
  }
  return {name, Decoder::format, layout.tile_inputs * Decoder::tiles_per_block, Decoder::bytes, Decoder::row_prefix,
          Decoder::rows_together, codebook, pack_quantized<Decoder>, unpack_quantized<Decoder::format>, file_layout};
}

template <class T>
constexpr WeightType floats(const char* name, Format format) {
  return {name, format, 1, sizeof(T), 0, 1, {}, pack_floats<T>, unpack_floats<T>};
}

using namespace decoders;

constexpr WeightType kWeightTypes[] = {
    floats<float>("F32", Format::F32),
    floats<Half>("F16", Format::F16),
    floats<BFloat>("BF16", Format::BF16),
    quantized<Simple<Format::Sym4>>("Q4_0", FileLayout::Q4_0),
    quantized<Simple<Format::Affine4>>("Q4_1"),
    quantized<Simple<Format::Sym5>>("Q5_0"),
    quantized<Simple<Format::Affine5>>("Q5_1"),
    quantized<Q8_0>("Q8_0", FileLayout::Q8_0),
    quantized<Q2_K>("Q2_K", FileLayout::Q2_K),
    quantized<Q3_K>("Q3_K", FileLayout::Q3_K),
    quantized<AffineK<Format::NestedAffine4>>("Q4_K", FileLayout::Q4_K),
    quantized<AffineK<Format::NestedAffine5>>("Q5_K", FileLayout::Q5_K),
    quantized<Q6_K>("Q6_K", FileLayout::Q6_K),
    quantized<IQ4_NL>("IQ4_NL", FileLayout::Q4_0),
    quantized<IQ4_XS>("IQ4_XS", FileLayout::IQ4_XS),
    quantized<MXFP4>("MXFP4", FileLayout::MXFP4),
    quantized<NVFP4>("NVFP4"),
    quantized<IQ2_K>("IQ2_K", FileLayout::IQ2_K),
    quantized<IQ3_K>("IQ3_K", FileLayout::IQ3_K),
    quantized<IQ4_K>("IQ4_K", FileLayout::IQ4_K),
    quantized<IQ5_K>("IQ5_K", FileLayout::IQ5_K),
    quantized<IQ6_K>("IQ6_K"),
    quantized<IQ4_KS>("IQ4_KS", FileLayout::IQ4_KS),
    quantized<IQ5_KS>("IQ5_KS"),
    quantized<IQ4_KSS>("IQ4_KSS"),
    quantized<IQ2_KS>("IQ2_KS"),
    quantized<IQ3_KS>("IQ3_KS"),
    quantized<IQ2_KL>("IQ2_KL"),
    quantized<Q6_0>("Q6_0"),
    quantized<EightRowNibbles<Simple<Format::Sym4>>>("Q4_0_R8"),
    quantized<EightRowNibbles<MXFP4>>("MXFP4_R8"),
    quantized<Q5_0_R4>("Q5_0_R4"),
    quantized<Q6_0_R4>("Q6_0_R4"),
    quantized<Q8_0_R8>("Q8_0_R8"),
    quantized<IQ4_NL_R4>("IQ4_NL_R4"),
    quantized<IQ4_XS_R8>("IQ4_XS_R8"),
    quantized<Q2_K_R4>("Q2_K_R4"),
    quantized<Q3_K_R4>("Q3_K_R4"),
    quantized<FourRowsAffineK<Format::NestedAffine4>>("Q4_K_R4"),
    quantized<FourRowsAffineK<Format::NestedAffine5>>("Q5_K_R4"),
    quantized<Q6_K_R4>("Q6_K_R4"),
    quantized<IQ2_K_R4>("IQ2_K_R4"),
    quantized<IQ3_K_R4>("IQ3_K_R4"),
    quantized<FourRowsK<IQ4_K>>("IQ4_K_R4"),
    quantized<FourRowsK<IQ5_K>>("IQ5_K_R4"),
    quantized<FourRowsKs<IQ4_KS>>("IQ4_KS_R4"),
    quantized<FourRowsKs<IQ5_KS>>("IQ5_KS_R4"),
    quantized<IQ1_S>("IQ1_S"),
    quantized<IQ1_M>("IQ1_M"),
    quantized<IQ2_XXS>("IQ2_XXS"),
    quantized<IQ2_XS>("IQ2_XS"),
    quantized<IQ2_S>("IQ2_S"),
    quantized<IQ3_XXS>("IQ3_XXS"),
    quantized<IQ3_S>("IQ3_S"),
    quantized<IQ1_S_R4>("IQ1_S_R4"),
    quantized<IQ1_M_R4>("IQ1_M_R4"),
    quantized<IQ2_XXS_R4>("IQ2_XXS_R4"),
    quantized<IQ2_XS_R4>("IQ2_XS_R4"),
    quantized<IQ2_S_R4>("IQ2_S_R4"),
    quantized<IQ3_XXS_R4>("IQ3_XXS_R4"),
    quantized<IQ3_S_R4>("IQ3_S_R4"),
    quantized<IQ1_KT>("IQ1_KT"),
    quantized<IQ2_KT>("IQ2_KT"),
    quantized<IQ3_KT>("IQ3_KT"),
    quantized<IQ4_KT>("IQ4_KT"),
    quantized<TQ1_0>("TQ1_0"),
    quantized<TQ2_0>("TQ2_0"),
};

}  // namespace

const WeightType& find_type(const std::string& name) {
  for (const WeightType& type : kWeightTypes)
    if (name == type.name) return type;
  throw std::invalid_argument("no kernel for weights of type " + name);
}

std::vector<std::string> weight_types() {
  std::vector<std::string> names;
  for (const WeightType& type : kWeightTypes) names.emplace_back(type.name);
  return names;
}

}  // namespace spec
