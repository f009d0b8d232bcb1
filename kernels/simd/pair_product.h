// A product of 16-bit integers, for both halves of attention. Its sums are exact, so their order cannot matter.
#pragma once

namespace spec {
namespace {

constexpr int kPairColumns = 2 * kLanes;

// sum[row][column] is the sum over k of a[row][2k, 2k + 1] . b[column / 16][k][column % 16][0, 1]
struct PairProduct {
  const int16_t* a;
  size_t a_stride;
  const int16_t* b;
  size_t strip_stride;
  int depth;  // in pairs, and even
  // Sums start from `held` if it `resumes`, and end there if there is no `out`.
  int32_t* held;
  bool resumes;
  // With column scales, `out` becomes the scaled sums. Without, they are added to it.
  float* out;
  size_t out_stride, held_stride;
  const float *row_scales, *column_scales;
};

// The bytes that will be read next. They are asked for evenly, so that memory works while the product does.
struct Upcoming {
  const uint8_t* next;
  size_t bytes;
};

template <int Rows>
void multiply_pair_tile(const PairProduct& p, int row, int column, const uint8_t*& upcoming, int pace) {
  const int16_t* a = p.a + row * p.a_stride;
  const auto place = [&](int at) { return at / kStrip * p.strip_stride + at % kStrip * 2; };
  const int16_t* b[2] = {p.b + place(column), p.b + place(column + kLanes)};
  if constexpr (kLanes < kStrip) b[1] = b[0] + 2 * kLanes;
  const uint8_t* ahead = upcoming;
  PairSums sums[Rows][2];
  SPEC_UNROLL for (int r = 0; r < Rows; r++) sums[r][0].start(), sums[r][1].start();
  for (size_t k = 0; k < static_cast<size_t>(p.depth); k += 2) {
    SPEC_UNROLL for (int step = 0; step < 2; step++) {
      SPEC_UNROLL for (int line = 0; line < kPairColumns; line += kStrip) prefetch(ahead, 0), ahead += pace;
      const Words left = load_words(b[0] + (k + step) * 2 * kStrip), right = load_words(b[1] + (k + step) * 2 * kStrip);
      SPEC_UNROLL for (int r = 0; r < Rows; r++) {
        const Words pair = splat_word(read_unaligned<int32_t>(a + r * p.a_stride + 2 * (k + step)));
        sums[r][0].add(left, pair), sums[r][1].add(right, pair);
      }
    }
  }
  upcoming = ahead;
  Words totals[Rows][2];
  SPEC_UNROLL for (int r = 0; r < Rows; r++) totals[r][0] = sums[r][0].total(), totals[r][1] = sums[r][1].total();
  const auto for_each = [&](const auto& visit) {
    SPEC_UNROLL for (int r = 0; r < Rows; r++)
      SPEC_UNROLL for (int v = 0; v < 2; v++) visit(totals[r][v], row + r, column + v * kLanes);
  };
  const PairProduct own = p;  // which no store can change
  if (own.resumes) for_each([&](Words& sum, int r, int c) { sum = add(sum, load_words(own.held + r * own.held_stride + c)); });
  if (!own.out) {
    for_each([&](Words sum, int r, int c) { store_words(own.held + r * own.held_stride + c, sum); });
  } else if (own.column_scales) {
    for_each([&](Words sum, int r, int c) {
      store(own.out + r * own.out_stride + c, mul(mul(to_floats(sum), load(own.column_scales + c)), splat(own.row_scales[r])));
    });
  } else {
    for_each([&](Words sum, int r, int c) {
      float* out = own.out + r * own.out_stride + c;
      store(out, mul_add(to_floats(sum), splat(own.row_scales[r]), load(out)));
    });
  }
}

template <int Rows = kPairRows>
SPEC_INLINE void multiply_pair_rows(const PairProduct& p, int row, int rows, int column, const uint8_t*& upcoming, int pace) {
  if (rows == Rows) multiply_pair_tile<Rows>(p, row, column, upcoming, pace);
  else if constexpr (Rows > 1) multiply_pair_rows<Rows - 1>(p, row, rows, column, upcoming, pace);
}

// Takes whole steps of kPairColumns. A strip of `b` stays in L1 for all the rows.
void multiply_pairs(const PairProduct& p, int rows, int columns, Upcoming upcoming) {
  const int groups = (rows + kPairRows - 1) / kPairRows, least = rows / groups, taller = rows % groups;
  const int steps = (columns + kPairColumns - 1) / kPairColumns;
  const size_t requests = static_cast<size_t>(groups) * steps * p.depth * ((kPairColumns + kStrip - 1) / kStrip);
  const size_t even = (upcoming.bytes + requests - 1) / requests;
  const int pace = static_cast<int>(even < 64 ? even : 64);
  for (int column = 0; column < columns; column += kPairColumns)
    for (int group = 0, row = 0; group < groups; row += least + (group++ < taller))
      multiply_pair_rows(p, row, least + (group < taller), column, upcoming.next, pace);
}

}  // namespace
}  // namespace spec
