// Makes whole panels from the commonest types' bytes in a file, a vector of rows at a time. It is quick enough to
// do for each product, when weights stay in their file. decoders/ describes the types, and gives the same panels.
#pragma once

namespace spec {
namespace {

// Sixteen bytes of each of kLanes rows.
struct FileWords {
  Words at[4];

  // A field that lies within one word.
  SPEC_INLINE Words bits(int byte, int first, int width) const { return mask(shift_right(at[byte / 4], byte % 4 * 8 + first), (1 << width) - 1); }
  // The index-th of the fields that start at `byte`.
  SPEC_INLINE Words field(int byte, int width, int index) const { return bits(byte + index * width / 8, index * width % 8, width); }
  SPEC_INLINE Words half(int byte) const { return bits(byte, 0, 16); }
};

SPEC_INLINE Words less(Words a, int amount) { return add(a, splat_word(-amount)); }
SPEC_INLINE Words as_signed(Words a, int width) { return less(toggle(a, splat_word(1 << (width - 1))), 1 << (width - 1)); }

// Those rows' part of one tile.
template <Format F>
struct TileCopy {
  static constexpr Layout layout = layout_of(F);
  const uint8_t *source, *row;
  size_t row_bytes;
  uint8_t* tile;
  int lane;

  SPEC_INLINE FileWords read(int offset) const {
    FileWords words;
    load_columns(source + offset, row_bytes, words.at);
    return words;
  }
  SPEC_INLINE uint8_t* block(int index) const { return tile + layout.head_bytes + index * layout.block_bytes; }

  SPEC_INLINE void put_short(int offset, Words bits) const { store_shorts(reinterpret_cast<int16_t*>(tile + offset) + lane, as_signed(bits, 16)); }
  SPEC_INLINE void put_scale(int which, Words bits) const {
    if constexpr (std::is_same_v<ScaleOf<F>, float>) {
      int16_t halves[kLanes];
      store_shorts(halves, as_signed(bits, 16));
      Half same[kLanes];
      std::memcpy(same, halves, sizeof same);
      store(reinterpret_cast<float*>(tile) + lane, load(same));
    } else {
      put_short(which * 2 * kPanelRows, bits);
    }
  }
  SPEC_INLINE void put_factor(int index, int which, Words value) const {
    store_bytes(reinterpret_cast<int8_t*>(block(index)) + which * kPanelRows + lane, value);
  }
  SPEC_INLINE void put_word(int index, int word, Words codes) const { store_words(block(index) + layout.factor_bytes + (word * kPanelRows + lane) * 4, codes); }

  // As in split_nibbles, which is how a tile has them too.
  SPEC_INLINE void put_nibbles(int offset) const {
    SPEC_UNROLL for (int index = 0; index < layout.blocks; index++) {
      const FileWords words = read(offset + 16 * index);
      SPEC_UNROLL for (int word = 0; word < 4; word++) put_word(index, word, words.at[word]);
    }
  }

  // 32 bytes hold a field for each of several blocks, where a tile's word holds one for each of several quads.
  // So fields and quads trade places. The blocks are `apart` from each other.
  template <int Width>
  SPEC_INLINE void put_group(int offset, int first_block, int apart, int first_word) const {
    constexpr int fields = 8 / Width;
    const FileWords early = read(offset), late = read(offset + 16);
    Words quads[kQuads];
    SPEC_UNROLL for (int i = 0; i < 4; i++) quads[i] = early.at[i], quads[i + 4] = late.at[i];
    SPEC_UNROLL for (int shift = 4; shift >= Width; shift /= 2) {
      const int distance = Width == 4 ? 4 : shift / Width;
      SPEC_UNROLL for (int i = 0; i < kQuads; i++) {
        if (i & distance) continue;
        Words &a = quads[i], &b = quads[i + distance];
        const Words differing = mask(toggle(shift_right(a, shift), b), shift == 4 ? 0x0f0f0f0f : shift == 2 ? 0x33333333 : 0x55555555);
        a = toggle(a, shift_left(differing, shift)), b = toggle(b, differing);
      }
    }
    SPEC_UNROLL for (int i = 0; i < kQuads; i++)
      put_word(first_block + (Width == 4 ? i / 4 : i % fields) * apart, first_word + (Width == 4 ? i % 4 : i / fields), quads[i]);
  }

  // As in add_fields.
  template <int Width>
  SPEC_INLINE void put_fields(int offset, int first_word) const {
    SPEC_UNROLL for (int group = 0; group < Width; group++) put_group<Width>(offset + 32 * group, group * 8 / Width, 1, first_word);
  }
};

template <FileLayout>
struct Repacker;

template <Format F, int Bytes, int RowPrefix = 0>
struct Repacks {
  using Copy = TileCopy<F>;
  static constexpr int bytes = Bytes, row_prefix = RowPrefix;
};

template <>
struct Repacker<FileLayout::Q4_0> : Repacks<Format::Sym4, 18> {
  static SPEC_INLINE void copy(const Copy& to) { to.put_scale(0, to.read(0).half(0)), to.put_nibbles(2); }
};

template <>
struct Repacker<FileLayout::Q8_0> : Repacks<Format::Sym8, 34> {
  static SPEC_INLINE void copy(const Copy& to) {
    to.put_scale(0, to.read(0).half(0));
    SPEC_UNROLL for (int half = 0; half < 2; half++) {
      const FileWords codes = to.read(2 + 16 * half);
      SPEC_UNROLL for (int i = 0; i < 4; i++) to.put_word(0, 4 * half + i, toggle(codes.at[i], splat_word(static_cast<int32_t>(0x80808080))));
    }
  }
};

template <>
struct Repacker<FileLayout::MXFP4> : Repacks<Format::Micro4, 17> {
  static SPEC_INLINE void copy(const Copy& to) {
    // The top half of a float 2^(exponent - 128). The maximum picks the subnormals 0x20 and 0x40 for exponents 0 and 1.
    const Floats exponent = to_floats(to.read(0).bits(0, 0, 8));
    const Floats bits = maximum(mul_add(exponent, splat(128.0f), splat(-128.0f)), mul_add(exponent, splat(32.0f), splat(32.0f)));
    to.put_scale(0, round_to_words(bits)), to.put_nibbles(1);
  }
};

template <>
struct Repacker<FileLayout::Q2_K> : Repacks<Format::NestedAffine2, 84> {
  static SPEC_INLINE void copy(const Copy& to) {
    const FileWords factors = to.read(0), last = to.read(68);
    to.put_scale(0, last.half(12)), to.put_scale(1, toggle(last.half(14), splat_word(0x8000)));
    SPEC_UNROLL for (int g = 0; g < 16; g++) to.put_factor(g / 2, g % 2, as_signed(factors.field(0, 8, g), 8));
    to.put_fields<2>(16, 0);
  }
};

template <>
struct Repacker<FileLayout::Q3_K> : Repacks<Format::Shifted3, 110> {
  static SPEC_INLINE void copy(const Copy& to) {
    const FileWords last = to.read(94);
    to.put_scale(0, last.half(14)), to.put_short(Copy::layout.scale_bytes, splat_word(0));
    SPEC_UNROLL for (int g = 0; g < 16; g++)
      to.put_factor(g / 2, g % 2, less(merge(last.field(2 + g % 8, 4, g / 8), shift_left(last.field(10 + g % 4, 2, g / 4), 4)), 32));
    to.put_fields<2>(32, 0), to.put_fields<1>(0, 2);
  }
};

template <Format F, int Bytes>
struct RepacksAffineK : Repacks<F, Bytes> {
  static SPEC_INLINE void copy(const TileCopy<F>& to) {
    const FileWords head = to.read(0);
    to.put_scale(0, head.half(0)), to.put_scale(1, toggle(head.half(2), splat_word(0x8000)));
    SPEC_UNROLL for (int kind = 0; kind < 2; kind++) {
      const Words early = head.at[1 + kind];
      const FileWords both{{mask(early, 0x3f3f3f3f), merge(mask(shift_right(head.at[3], 4 * kind), 0x0f0f0f0f), mask(shift_right(early, 2), 0x30303030)), early, early}};
      SPEC_UNROLL for (int b = 0; b < 8; b++) to.put_factor(b, kind, both.field(0, 8, b));
    }
    to.template put_fields<4>(Bytes - 128, 0);
    if constexpr (layout_of(F).bits == 5) to.template put_fields<1>(16, 4);
  }
};

template <>
struct Repacker<FileLayout::Q4_K> : RepacksAffineK<Format::NestedAffine4, 144> {};

template <>
struct Repacker<FileLayout::Q5_K> : RepacksAffineK<Format::NestedAffine5, 176> {};

template <>
struct Repacker<FileLayout::Q6_K> : Repacks<Format::NestedSym6, 210> {
  static SPEC_INLINE void copy(const Copy& to) {
    const FileWords factors = to.read(192);
    to.put_scale(0, to.read(194).half(14));
    SPEC_UNROLL for (int g = 0; g < 16; g++) to.put_factor(g / 2, g % 2, as_signed(factors.field(0, 8, g), 8));
    SPEC_UNROLL for (int group = 0; group < 4; group++) to.put_group<4>(32 * group, group / 2 * 4 + group % 2, 2, 0);
    to.put_fields<2>(128, 4);
  }
};

template <>
struct Repacker<FileLayout::IQ4_XS> : Repacks<Format::NestedTable4, 136> {
  static SPEC_INLINE void copy(const Copy& to) {
    const FileWords head = to.read(0);
    to.put_scale(0, head.half(0));
    SPEC_UNROLL for (int b = 0; b < 8; b++) to.put_factor(b, 0, less(merge(head.field(4, 4, b), shift_left(head.field(2, 2, b), 4)), 32));
    to.put_nibbles(8);
  }
};

template <class Copy, class Factor>
SPEC_INLINE void put_ik_head(const Copy& to, const Factor& factor_of) {
  const FileWords head = to.read(0);
  to.put_scale(0, head.half(0)), to.put_short(Copy::layout.scale_bytes, head.half(2));
  SPEC_UNROLL for (int g = 0; g < 16; g++) to.put_factor(g / 2, g % 2, factor_of(head, g));
}

SPEC_INLINE Words six_bit_factor(const FileWords& head, int g) { return less(merge(head.field(8, 4, g), shift_left(head.field(4, 2, g), 4)), 32); }

template <>
struct Repacker<FileLayout::IQ2_K> : Repacks<Format::Shifted2, 76> {
  static SPEC_INLINE void copy(const Copy& to) {
    put_ik_head(to, [](const FileWords& head, int g) { return less(head.field(4, 4, g), 8); });
    to.put_fields<2>(12, 0);
  }
};

template <>
struct Repacker<FileLayout::IQ3_K> : Repacks<Format::Shifted3, 110> {
  static SPEC_INLINE void copy(const Copy& to) {
    // Flipping every bit of 2n gives -(2n + 1), and flipping the last gives 2n + 1.
    put_ik_head(to, [](const FileWords& head, int g) {
      return toggle(shift_left(head.field(6, 4, g), 1), merge(as_signed(head.field(4, 1, g), 1), splat_word(1)));
    });
    to.put_fields<2>(14, 0), to.put_fields<1>(78, 2);
  }
};

template <>
struct Repacker<FileLayout::IQ4_K> : Repacks<Format::Shifted4, 144> {
  static SPEC_INLINE void copy(const Copy& to) { put_ik_head(to, six_bit_factor), to.put_nibbles(16); }
};

template <>
struct Repacker<FileLayout::IQ5_K> : Repacks<Format::Shifted5, 176> {
  static SPEC_INLINE void copy(const Copy& to) { put_ik_head(to, six_bit_factor), to.put_fields<4>(16, 0), to.put_fields<1>(144, 4); }
};

template <>
struct Repacker<FileLayout::IQ4_KS> : Repacks<Format::Shifted4, 136, 4> {
  static SPEC_INLINE void copy(const Copy& to) {
    Words starts[4], shifts = splat_word(0);
    load_columns(to.row, to.row_bytes, starts);
    store_words(to.tile + 4 * to.lane, starts[0]);
    const FileWords head = to.read(0);
    SPEC_UNROLL for (int b = 0; b < 8; b++) {
      const Words factor = less(shift_left(head.bits(b, 1, 7), 1), 127);
      to.put_factor(b, 0, factor), to.put_factor(b, 1, factor);
      shifts = merge(shifts, shift_left(head.bits(b, 0, 1), 2 * b));
    }
    to.put_short(Copy::layout.scale_bytes, merge(shifts, shift_left(shifts, 1)));
    to.put_nibbles(8);
  }
};

// Rows are read side by side, which no processor foresees, so the next panel's bytes are asked for meanwhile.
template <FileLayout Type>
void repack_tiles(const uint8_t* source, size_t row_bytes, int first, int count, uint8_t* tiles) {
  using Own = Repacker<Type>;
  ptrdiff_t ahead = kPanelRows * (row_bytes + static_cast<size_t>(first) * Own::bytes);
  for (int lane = 0; lane < kPanelRows; lane += kLanes) {
    const uint8_t* row = source + lane * row_bytes;
    for (int tile = 0; tile < count; tile++, ahead += kLanes * Own::bytes) {
      SPEC_UNROLL for (int line = 0; line < kLanes * Own::bytes; line += 64) prefetch(source, ahead + line);
      Own::copy({row + Own::row_prefix + (first + tile) * Own::bytes, row, row_bytes, tiles + tile * Own::Copy::layout.tile_bytes, lane});
    }
  }
}

}  // namespace
}  // namespace spec
