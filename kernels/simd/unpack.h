// Reads one block of a quantized tile as vectors. tile_format.h describes what is read.
#pragma once

namespace spec {
namespace {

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

// One block of the output rows from `first_lane` on, which is unpacked as its parts are asked for.
template <Format F>
struct PackedBlock {
  static constexpr Layout layout = layout_of(F);
  const uint8_t* tile;
  int index, first_lane;
  const Codebook& codebook;

  SPEC_INLINE const uint8_t* block() const { return tile + layout.head_bytes + index * layout.block_bytes; }

  SPEC_INLINE Words quad(int v, int quad) const {
    constexpr int low = layout.low_bits, high = layout.bits - low;
    const int lane = first_lane + v * kLanes;
    const uint8_t* words = block() + layout.factor_bytes + lane * 4;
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
    return Dot<layout.value_bits, true>::prepare(codes);
  }

  SPEC_INLINE Floats scale(int v, int group) const { return scale_or_offset<false>(first_lane + v * kLanes, group); }
  SPEC_INLINE Floats offset(int v, int group) const { return scale_or_offset<true>(first_lane + v * kLanes, group); }

  template <bool Offset>
  SPEC_INLINE Floats scale_or_offset(int lane, int group) const {
    const int which = layout.affine ? Offset : layout.nested ? 0 : group;
    const Floats head = load(reinterpret_cast<const ScaleOf<F>*>(tile) + which * kPanelRows + lane);
    if constexpr (layout.nested && layout.affine && layout.groups == 2) {
      const Words both = widen(block() + group * kPanelRows + lane);
      return mul(head, to_floats(Offset ? shift_right(both, 4) : mask(both, 15)));
    } else if constexpr (layout.nested) {
      return mul(head, load(reinterpret_cast<const int8_t*>(block()) + (Offset ? 1 : group) * kPanelRows + lane));
    }
    return head;
  }
};

// kWeightVectors of those vectors, unpacked once for many rows.
template <Format F>
struct UnpackedBlock {
  static constexpr Layout layout = layout_of(F);
  Words quads[kWeightVectors][kQuads];
  Floats scales[kWeightVectors][2], offsets[kWeightVectors][2];

  SPEC_INLINE explicit UnpackedBlock(const PackedBlock<F>& packed) {
    SPEC_UNROLL for (int v = 0; v < kWeightVectors; v++) {
      SPEC_UNROLL for (int group = 0; group < layout.groups; group++) {
        scales[v][group] = packed.scale(v, group);
        if constexpr (layout.affine) offsets[v][group] = packed.offset(v, group);
      }
      SPEC_UNROLL for (int i = 0; i < kQuads; i++) quads[v][i] = packed.quad(v, i);
    }
  }
  SPEC_INLINE Words quad(int v, int quad) const { return quads[v][quad]; }
  SPEC_INLINE Floats scale(int v, int group) const { return scales[v][group]; }
  SPEC_INLINE Floats offset(int v, int group) const { return offsets[v][group]; }
};

}  // namespace
}  // namespace spec
