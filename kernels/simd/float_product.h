// Float products, for unquantized weights.
//
// Each output is one chain of multiply-adds in the order of k. How rows and columns are grouped
// into registers therefore cannot change a result.
#pragma once

namespace spec {
namespace {

// c[row][column] = sum over k of a[row][k] * b[k][column]
template <class T>
struct FloatProduct {
  const float* a;
  size_t a_stride;
  const T* b;
  size_t b_stride;
  float* c;
  size_t c_stride;
  int depth;
  ptrdiff_t ahead;  // bytes from b to what will be read next
};

template <int Rows, int Vectors, class T>
void multiply_registers(const FloatProduct<T>& p, int row, int column) {
  const float* a = p.a + row * p.a_stride;
  const T* b = p.b + column;
  float* c = p.c + row * p.c_stride + column;
  Floats sums[Rows][Vectors];
  SPEC_UNROLL for (int r = 0; r < Rows; r++)
    SPEC_UNROLL for (int v = 0; v < Vectors; v++) sums[r][v] = splat(0.0f);
  for (int k = 0; k < p.depth; k++, b += p.b_stride) {
    SPEC_UNROLL for (size_t line = 0; line < Vectors * kLanes * sizeof(T); line += 64)
      prefetch(b, p.ahead + line);
    Floats weights[Vectors];
    SPEC_UNROLL for (int v = 0; v < Vectors; v++) weights[v] = load(b + v * kLanes);
    SPEC_UNROLL for (int r = 0; r < Rows; r++) {
      const Floats input = splat(a[r * p.a_stride + k]);
      SPEC_UNROLL for (int v = 0; v < Vectors; v++) sums[r][v] = mul_add(weights[v], input, sums[r][v]);
    }
  }
  SPEC_UNROLL for (int r = 0; r < Rows; r++)
    SPEC_UNROLL for (int v = 0; v < Vectors; v++) store(c + r * p.c_stride + v * kLanes, sums[r][v]);
}

// Takes rows in groups of Rows, and what is left in one smaller group.
template <int Rows, int Vectors, class T>
void multiply_rows(const FloatProduct<T>& p, int row, int rows, int column) {
  for (; row + Rows <= rows; row += Rows) multiply_registers<Rows, Vectors>(p, row, column);
  if constexpr (Rows > 1) {
    if (row < rows) multiply_rows<Rows - 1, Vectors>(p, row, rows, column);
  }
}

// `columns` is a multiple of 32.
template <class T>
void multiply(const FloatProduct<T>& p, int rows, int columns) {
  int column = 0;
  // One row is bound by memory, which is read fastest in order, and needs eight sums to hide their latency.
  if (kLanes <= 4 && rows == 1) {
    for (; column + 8 * kLanes <= columns; column += 8 * kLanes) multiply_registers<1, 8>(p, 0, column);
  }
  if (kFloatSums >= 16 || rows <= kFloatSums / 4) {
    for (; column + 4 * kLanes <= columns; column += 4 * kLanes)
      multiply_rows<kFloatSums / 4, 4>(p, 0, rows, column);
  }
  for (; column < columns; column += 2 * kLanes) multiply_rows<kFloatSums / 2, 2>(p, 0, rows, column);
}

template <class T>
void float_product(const uint8_t* panel, const Codebook&, const Operand& input, float* out) {
  const FloatProduct<T> product{input.values, static_cast<size_t>(input.columns),
                                reinterpret_cast<const T*>(panel), kPanelRows, out, kPanelRows,
                                input.columns, kPrefetchBytes};
  multiply(product, input.rows, kPanelRows);
}

}  // namespace
}  // namespace spec
