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
SPEC_INLINE Words table_values(const uint8_t* table, Words codes) {
  if constexpr (Bits <= 4) return look_up(table, codes);
  // A look-up gives zero where the top bit is set, which this sum leaves clear only below 16.
  const Words lift = splat_word(0x70707070), lowest = add(codes, lift);
  Words values = look_up(table, lowest);
  if constexpr (Bits == 5) return merge(values, look_up(table + 16, toggle(lowest, splat_word(static_cast<int32_t>(0x80808080)))));
  SPEC_UNROLL for (int first = 16; first < 1 << Bits; first += 16)
    values = merge(values, look_up(table + first, add(toggle(codes, splat_word(0x01010101 * first)), lift)));
  return values;
}

// The piece of a block's entries that holds `bit`, moved so that bit `first` is its lowest.
template <Format F>
SPEC_INLINE Words read_piece(const uint8_t* block, int lane, int bit, int first) {
  constexpr Layout layout = layout_of(F);
  const int size = piece_bits(layout.entry_bytes, bit), start = bit / size * size;
  const uint8_t* bytes = block + layout.entries_at + start / 8 * kPanelRows + lane * (size / 8);
  const Words bits = size == 32 ? load_words(bytes) : widen(bytes);
  return start == first ? bits : start < first ? shift_right(bits, first - start) : shift_left(bits, start - first);
}

// `count` entries from `index` on, and above them whatever bits follow.
template <Format F>
SPEC_INLINE Words read_entries(const uint8_t* block, int lane, int index, int count) {
  constexpr Layout layout = layout_of(F);
  const int first = index * layout.entry_bits, end = first + count * layout.entry_bits;
  Words entry = read_piece<F>(block, lane, first, first);
  SPEC_UNROLL for (int byte = 1; byte <= 2; byte++) {
    const int bit = (first / 8 + byte) * 8;
    if (bit < end && bit % piece_bits(layout.entry_bytes, bit) == 0) entry = merge(entry, read_piece<F>(block, lane, bit, first));
  }
  return entry;
}

// The next four values of a trellis, plus 128.
SPEC_INLINE Words trellis_quad(Words state, uint32_t& multiplier) {
  Words halves[4];  // each half of a word has the sum of two of the state's bytes
  SPEC_UNROLL for (Words& sums : halves) {
    multiplier *= kTrellisMultiplier;
    sums = add_byte_pairs(mask(mul(state, splat_word(static_cast<int32_t>(multiplier))), kTrellisBits));
  }
  const Words low = merge(halves[0], shift_left(halves[1], 8)), high = merge(halves[2], shift_left(halves[3], 8));
  const Words own = merge(mask(low, 0xffff), mask(high, ~0xffff)), moved = merge(shift_right(low, 16), shift_left(high, 16));
  return add(add(own, moved), splat_word(0x02020202));
}

// Mirrors bytes around 128, so that just those with a bit in `signs` are below it.
SPEC_INLINE Words with_signs(Words values, Words signs) {
  const Words wrong = toggle(toggle(mask(shift_right(values, 7), 0x01010101), splat_word(0x01010101)), signs);
  return add(toggle(values, mul(wrong, splat_word(255))), wrong);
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
    if constexpr (layout.table) codes = table_values<layout.bits>(codebook.values, codes);
    if constexpr (layout.shifted) {
      const Words shifts = widen(reinterpret_cast<const uint16_t*>(tile + layout.scale_bytes) + lane);
      // Adding -1 to the group's bit gives all ones where it is clear, and so takes the shift back there.
      const Words clear = add(mask(shift_right(shifts, 2 * index + quad / 4), 1), splat_word(-1));
      const int32_t shift = 0x01010101 * codebook.shift;
      codes = add(codes, add(splat_word(shift), mask(clear, -shift)));
    }
    return Dot<layout.value_bits, true>::prepare(codes);
  }

  // In a format with entries, the one or two quads of a run.
  SPEC_INLINE void unpack_run(int v, int run, Words* quads) const {
    const int lane = first_lane + v * kLanes, count = layout.run / 4;
    const uint8_t* signs = block() + layout.factor_bytes + lane * 4;
    const Words entry = mask(read_entries<F>(block(), lane, run, 1), (1 << layout.entry_bits) - 1);
    const Words source = layout.table ? gather(codebook.grid, entry) : add(entry, splat_word(kTrellisStart));
    [[maybe_unused]] uint32_t multiplier = 1;
    SPEC_UNROLL for (int i = 0; i < count; i++) {
      Words codes;
      if constexpr (layout.table) {
        codes = count == 1 ? source : mask(i ? shift_right(source, 4) : source, 0x0f0f0f0f);
        if constexpr (layout.signs) codes = merge(codes, read_plane<1, layout.bits - 1>(signs, run * count + i));
        codes = look_up(codebook.values, codes);
      } else {
        codes = trellis_quad(source, multiplier);
        if constexpr (layout.signs) codes = with_signs(codes, read_plane<1, 0>(signs, run * count + i));
      }
      quads[i] = Dot<layout.value_bits, true>::prepare(codes);
    }
  }

  // With kPairEntries, the quads of this run and the next. Shuffles find them faster than a gather.
  SPEC_INLINE void unpack_pairs(int v, int run, Words* quads) const {
    const Words four = read_entries<F>(block(), first_lane + v * kLanes, run, 2);
    const Words halves = merge(mask(four, 0x7c1f), mask(shift_left(four, 11), 0x7c1f0000));
    const Words picks = merge(mask(halves, 0x001f001f), mask(shift_right(halves, 2), 0x1f001f00));  // pairs 0, 2, 1, 3
    const Words first = table_values<5>(codebook.pairs[0], picks), second = table_values<5>(codebook.pairs[1], picks);
    constexpr int32_t even = 0x00ff00ff;
    quads[0] = Dot<layout.value_bits, true>::prepare(merge(mask(first, even), mask(shift_left(second, 8), ~even)));
    quads[1] = Dot<layout.value_bits, true>::prepare(merge(mask(shift_right(first, 8), even), mask(second, ~even)));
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
    } else if constexpr (layout.nibble_factors) {
      const Words nibbles = load_words(tile + layout.scale_bytes + (group * kPanelRows + lane) * 4);
      const Words factors = mask(look_up(codebook.factors, mask(shift_right(nibbles, 4 * index), 15)), 255);
      return mul(head, mul_add(to_floats(factors), splat(codebook.factor_unit), splat(-128 * codebook.factor_unit)));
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
      if constexpr (layout.pair_entries) {
        SPEC_UNROLL for (int run = 0; run < kQuads; run += 2) packed.unpack_pairs(v, run, quads[v] + run);
      } else if constexpr (layout.run > 0) {
        SPEC_UNROLL for (int run = 0; run < kBlockInputs / layout.run; run++) packed.unpack_run(v, run, quads[v] + run * layout.run / 4);
      } else {
        SPEC_UNROLL for (int i = 0; i < kQuads; i++) quads[v][i] = packed.quad(v, i);
      }
    }
  }
  SPEC_INLINE Words quad(int v, int quad) const { return quads[v][quad]; }
  SPEC_INLINE Floats scale(int v, int group) const { return scales[v][group]; }
  SPEC_INLINE Floats offset(int v, int group) const { return offsets[v][group]; }
};

}  // namespace
}  // namespace spec
