// Brings one block of a quantized tile into registers. tile_format.h describes what is read.
#pragma once

namespace spec {
namespace {

// One block of kWeightVectors * kLanes output rows.
struct UnpackedBlock {
  Words quads[kWeightVectors][kQuads];
  Floats scales[2][kWeightVectors], offsets[2][kWeightVectors];  // for each group
};

// A quad's bits in a plane, moved up to bit `To` of each byte. `words` points at the first lane's word 0.
template <int Bits, int To>
SPEC_INLINE Words read_plane(const uint8_t* words, int quad) {
  const Words word = load_words(words + plane_word(Bits, quad) * kPanelRows * 4);
  if constexpr (Bits == 8) return word;
  const int from = plane_shift(Bits, quad);
  const Words moved = from == To ? word : from < To ? shift_left(word, To - from) : shift_right(word, from - To);
  return mask(moved, static_cast<int32_t>(plane_mask(Bits) << To));
}

template <int Bits>
SPEC_INLINE Words table_values(const Codebook& codebook, Words codes) {
  if constexpr (Bits <= 4) return look_up(codebook.values, codes);
  Words values = splat_word(0);
  SPEC_UNROLL for (int first = 0; first < 1 << Bits; first += 16) {
    // Leaves the top bit clear only for the codes from `first` to `first + 15`.
    const Words own = add(mask(add(codes, splat_word(0x01010101 * (64 - first))), 0x3f3f3f3f), splat_word(0x70707070));
    values = merge(values, look_up(codebook.values + first, own));
  }
  return values;
}

template <Format F>
SPEC_INLINE void unpack_scales(const uint8_t* tile, const uint8_t* block, int lane, int v, UnpackedBlock& out) {
  constexpr Layout layout = layout_of(F);
  const ScaleOf<F>* head = reinterpret_cast<const ScaleOf<F>*>(tile) + lane;
  const int8_t* factors = reinterpret_cast<const int8_t*>(block) + lane;
  SPEC_UNROLL for (int group = 0; group < layout.groups; group++) {
    Floats scale = load(head + (layout.affine || layout.nested ? 0 : group * kPanelRows));
    Floats offset = layout.affine ? load(head + kPanelRows) : scale;
    if constexpr (layout.nested && layout.affine && layout.groups == 2) {
      const Words both = widen(block + group * kPanelRows + lane);
      scale = mul(scale, to_floats(mask(both, 15)));
      offset = mul(offset, to_floats(shift_right(both, 4)));
    } else if constexpr (layout.nested) {
      scale = mul(scale, load(factors + group * kPanelRows));
      if constexpr (layout.affine) offset = mul(offset, load(factors + kPanelRows));
    }
    out.scales[group][v] = scale;
    out.offsets[group][v] = offset;
  }
}

template <Format F>
SPEC_INLINE void unpack(const uint8_t* tile, int index, int first_lane, const Codebook& codebook, UnpackedBlock& out) {
  constexpr Layout layout = layout_of(F);
  constexpr int low = layout.low_bits, high = layout.bits - low;
  const uint8_t* block = tile + layout.head_bytes + index * layout.block_bytes;
  SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++) {
    const int lane = first_lane + v * kLanes;
    unpack_scales<F>(tile, block, lane, v, out);
    const uint8_t* words = block + layout.factor_bytes + lane * 4;
    SPEC_UNROLL for (int quad = 0; quad < kQuads; quad++) {
      Words codes = read_plane<low, 0>(words, quad);
      if constexpr (high > 0) codes = merge(codes, read_plane<high, low>(words + low * kPanelRows * 4, quad));
      if constexpr (layout.table) codes = table_values<layout.bits>(codebook, codes);
      if constexpr (layout.shifted) {
        const Words shifts = widen(reinterpret_cast<const uint16_t*>(tile + layout.scale_bytes) + lane);
        // Adding -1 to the group's bit gives all ones where it is clear, and so takes the shift back there.
        const Words clear = add(mask(shift_right(shifts, 2 * index + quad / 4), 1), splat_word(-1));
        const int32_t shift = 0x01010101 * codebook.shift;
        codes = add(codes, add(splat_word(shift), mask(clear, -shift)));
      }
      out.quads[v][quad] = Dot<layout.value_bits>::prepare(codes);
    }
  }
}

}  // namespace
}  // namespace spec
