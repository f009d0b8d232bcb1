// A product of 16-bit integers, for both halves of attention. Its sums are exact, so their order cannot matter.
#pragma once

namespace spec {
namespace {

constexpr int kPairColumns = 2 * kLanes;

// c[row][column] = (or +=) the sum over k of a[row][2k, 2k + 1] . b[column / 16][k][column % 16][0, 1]
struct PairProduct {
  const int16_t* a;
  size_t a_stride;
  const int16_t* b;
  size_t strip_stride;
  int32_t* c;
  size_t c_stride;
  size_t depth;  // in pairs, and even
  bool accumulate;
};

// The bytes that will be read next. They are asked for evenly, so that memory works while the product does.
struct Upcoming {
  const uint8_t* next;
  size_t bytes;
};

// The loop takes every register, so it is kept apart from its callers.
template <int Rows>
SPEC_APART const uint8_t* multiply_pair_tile(const PairProduct& p, const int16_t* a, const int16_t* b, int32_t* c, const uint8_t* ahead, size_t pace) {
  const size_t a_stride = p.a_stride, c_stride = p.c_stride, apart = kLanes < kStrip ? 2 * kLanes : p.strip_stride;
  const int16_t* end = a + 2 * p.depth;
  PairSums sums[Rows][2];
  SPEC_UNROLL for (int r = 0; r < Rows; r++)
    SPEC_UNROLL for (int v = 0; v < 2; v++) sums[r][v].start(p.accumulate ? load_words(c + r * c_stride + v * kLanes) : splat_word(0));
  do {
    SPEC_UNROLL for (int step = 0; step < 2; step++, a += 2, b += 2 * kStrip) {
      SPEC_UNROLL for (int line = 0; line < kPairColumns; line += kStrip) prefetch(ahead, 0), ahead += pace;
      const Words left = load_words(b), right = load_words(b + apart);
      SPEC_UNROLL for (int r = 0; r < Rows; r++) {
        const Words pair = splat_word(read_unaligned<int32_t>(a + r * a_stride));
        sums[r][0].add(left, pair), sums[r][1].add(right, pair);
      }
    }
  } while (a != end);
  SPEC_UNROLL for (int r = 0; r < Rows; r++)
    SPEC_UNROLL for (int v = 0; v < 2; v++) store_words(c + r * c_stride + v * kLanes, sums[r][v].total());
  return ahead;
}

template <int Rows = kPairRows>
constexpr auto pair_tile_of(int rows) {
  if constexpr (Rows == 1) return multiply_pair_tile<1>;
  else return rows == Rows ? multiply_pair_tile<Rows> : pair_tile_of<Rows - 1>(rows);
}

// Takes whole steps of kPairColumns. A strip of `b` stays in L1 for all the rows, which go in nearly equal groups.
void multiply_pairs(const PairProduct& p, int rows, int columns, Upcoming upcoming) {
  const int groups = (rows + kPairRows - 1) / kPairRows, least = rows / groups, taller = rows % groups;
  const auto short_tile = pair_tile_of(least), tall_tile = pair_tile_of(least + 1);
  const int steps = (columns + kPairColumns - 1) / kPairColumns;
  const size_t requests = groups * steps * p.depth * ((kPairColumns + kStrip - 1) / kStrip);
  const size_t even = (upcoming.bytes + requests - 1) / requests, pace = even < 64 ? even : 64;
  for (size_t column = 0; column < static_cast<size_t>(columns); column += kPairColumns) {
    const int16_t* b = p.b + column / kStrip * p.strip_stride + column % kStrip * 2;
    for (int group = 0, row = 0; group < groups; row += least + (group++ < taller))
      upcoming.next = (group < taller ? tall_tile : short_tile)(p, p.a + row * p.a_stride, b, p.c + row * p.c_stride + column, upcoming.next, pace);
  }
}

}  // namespace
}  // namespace spec
