// AVX-512 with VNNI: Intel since Cascade Lake, AMD since Zen 4.
#if defined(__GNUC__) && !defined(__clang__)
// GCC 12 warns about the deliberately undefined vectors in its own intrinsics.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>

#include "simd/prelude.h"

namespace spec {
namespace {

constexpr int kLanes = 16;
// Of 32 registers, 16 hold a block's weights and 8 its sums.
constexpr int kWeightVectors = 2, kDotRows = 4, kFloatSums = 24, kPairRows = 8;
constexpr ptrdiff_t kPrefetchBytes = 6144, kBusyPrefetchBytes = 6144;
constexpr int kLateRows = 4;

using Floats = __m512;
using Words = __m512i;

SPEC_INLINE __m128i load_128(const void* p) { return _mm_loadu_si128(static_cast<const __m128i*>(p)); }
SPEC_INLINE __m256i load_256(const void* p) { return _mm256_loadu_si256(static_cast<const __m256i*>(p)); }
SPEC_INLINE void prefetch(const void* p, ptrdiff_t bytes) {
  _mm_prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(p) + bytes), _MM_HINT_T1);
}

SPEC_INLINE Words load_words(const void* p) { return _mm512_loadu_si512(p); }
SPEC_INLINE void store_words(void* p, Words a) { _mm512_storeu_si512(p, a); }
SPEC_INLINE void load_columns(const void* p, size_t stride, Words* out) {
  const auto at = [&](int row) { return load_128(static_cast<const uint8_t*>(p) + row * stride); };
  const auto rows = [&](int row) {
    const Words two = _mm512_inserti32x4(_mm512_castsi128_si512(at(row)), at(row + 4), 1);
    return _mm512_inserti32x4(_mm512_inserti32x4(two, at(row + 8), 2), at(row + 12), 3);
  };
  const Words a = rows(0), b = rows(1), c = rows(2), d = rows(3);
  const Words low_ab = _mm512_unpacklo_epi32(a, b), high_ab = _mm512_unpackhi_epi32(a, b);
  const Words low_cd = _mm512_unpacklo_epi32(c, d), high_cd = _mm512_unpackhi_epi32(c, d);
  out[0] = _mm512_unpacklo_epi64(low_ab, low_cd), out[1] = _mm512_unpackhi_epi64(low_ab, low_cd);
  out[2] = _mm512_unpacklo_epi64(high_ab, high_cd), out[3] = _mm512_unpackhi_epi64(high_ab, high_cd);
}
SPEC_INLINE Words to_high_bytes(const uint8_t* p) { return _mm512_slli_epi16(_mm512_cvtepu8_epi16(load_256(p)), 8); }
SPEC_INLINE Words scale_shorts(Words a, Words b) { return _mm512_mulhrs_epi16(a, b); }
SPEC_INLINE Words widen(const uint8_t* p) { return _mm512_cvtepu8_epi32(load_128(p)); }
SPEC_INLINE Words widen(const uint16_t* p) { return _mm512_cvtepu16_epi32(load_256(p)); }
SPEC_INLINE Words look_up(const uint8_t* table, Words codes) {
  return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_128(table)), codes);
}
SPEC_INLINE Words splat_word(int32_t x) { return _mm512_set1_epi32(x); }
SPEC_INLINE Words add(Words a, Words b) { return _mm512_add_epi32(a, b); }
SPEC_INLINE Words mask(Words a, int32_t bits) { return _mm512_and_si512(a, splat_word(bits)); }
SPEC_INLINE Words merge(Words a, Words b) { return _mm512_or_si512(a, b); }
SPEC_INLINE Words toggle(Words a, Words b) { return _mm512_xor_si512(a, b); }
SPEC_INLINE Words mul(Words a, Words b) { return _mm512_mullo_epi32(a, b); }
SPEC_INLINE Words add_byte_pairs(Words a) { return _mm512_maddubs_epi16(a, _mm512_set1_epi8(1)); }
SPEC_INLINE Words gather(const uint32_t* table, Words indices) { return _mm512_i32gather_epi32(indices, table, 4); }
SPEC_INLINE Words shift_left(Words a, int bits) { return _mm512_slli_epi32(a, bits); }
SPEC_INLINE Words shift_right(Words a, int bits) { return _mm512_srli_epi32(a, bits); }
SPEC_INLINE Words round_to_words(Floats a) { return _mm512_cvtps_epi32(a); }
SPEC_INLINE Words as_words(Floats a) { return _mm512_castps_si512(a); }
SPEC_INLINE Floats as_floats(Words a) { return _mm512_castsi512_ps(a); }
SPEC_INLINE Floats to_floats(Words a) { return _mm512_cvtepi32_ps(a); }
SPEC_INLINE void store_shorts(int16_t* p, Words a) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_cvtepi32_epi16(a));
}
SPEC_INLINE void store_bytes(int8_t* p, Words a) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm512_cvtepi32_epi8(a));
}

SPEC_INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
SPEC_INLINE Floats splat(Half x) { return _mm512_cvtph_ps(_mm256_set1_epi16(static_cast<int16_t>(x.bits))); }
SPEC_INLINE Floats load(const float* p) { return _mm512_loadu_ps(p); }
SPEC_INLINE Floats load(const Half* p) { return _mm512_cvtph_ps(load_256(p)); }
SPEC_INLINE Floats load(const BFloat* p) { return as_floats(shift_left(_mm512_cvtepu16_epi32(load_256(p)), 16)); }
SPEC_INLINE Floats load(const int8_t* p) { return to_floats(_mm512_cvtepi8_epi32(load_128(p))); }
SPEC_INLINE void store(float* p, Floats a) { _mm512_storeu_ps(p, a); }
SPEC_INLINE void store(Half* p, Floats a) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(p), _mm512_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
SPEC_INLINE Floats add(Floats a, Floats b) { return _mm512_add_ps(a, b); }
SPEC_INLINE Floats subtract(Floats a, Floats b) { return _mm512_sub_ps(a, b); }
SPEC_INLINE Floats mul(Floats a, Floats b) { return _mm512_mul_ps(a, b); }
SPEC_INLINE Floats divide(Floats a, Floats b) { return _mm512_div_ps(a, b); }
SPEC_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
SPEC_INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
SPEC_INLINE Floats minimum(Floats a, Floats b) { return _mm512_min_ps(a, b); }
SPEC_INLINE float lane_sum(Floats a) { return _mm512_reduce_add_ps(a); }
SPEC_INLINE float lane_max(Floats a) { return _mm512_reduce_max_ps(a); }

struct PairSums {
  Words words;

  SPEC_INLINE void start(Words first) { words = first; }
  SPEC_INLINE Words total() const { return words; }
  SPEC_INLINE void add(Words a, Words b) {
#if defined(__GNUC__) && !defined(__clang__)
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(words) : "v"(a), "v"(b));  // as in Dot
#else
    words = _mm512_dpwssd_epi32(words, a, b);
#endif
  }
};

template <int Bits, bool Biased>
struct Dot {
  Words words;

  static SPEC_INLINE Words prepare(Words codes) { return codes; }
  SPEC_INLINE void start(const int32_t& bias) { words = splat_word(Biased ? bias : 0); }
  SPEC_INLINE Words total() const { return words; }
  SPEC_INLINE void add(Words weights, Words inputs, int, int) {
#if defined(__GNUC__) && !defined(__clang__)
    // GCC surrounds the intrinsic with register copies, and orders the chains one after another.
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(words) : "v"(weights), "v"(inputs));
#else
    words = _mm512_dpbusd_epi32(words, weights, inputs);
#endif
  }
};

}  // namespace
}  // namespace spec

#include "simd/kernels.h"

const spec::KernelTable& spec::avx512_kernels() {
  static constexpr KernelTable table = make_table("avx512");
  return table;
}

#ifdef SPEC_AMX
namespace spec {
namespace {

// Tiles 0 to 3 are sums, 4 and 5 inputs, and 6 and 7 weights.
struct MatrixUnit {
  static constexpr int kSumBytes = sizeof(float) * kPanelRows;

  SPEC_INLINE MatrixUnit() {
    alignas(64) static constexpr struct {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } shapes;
    _tile_loadconfig(&shapes);
  }
  SPEC_INLINE ~MatrixUnit() { _tile_release(); }

  // GCC is not told that tile loads read memory, and could put off the stores before them.
  static SPEC_INLINE void settle() { asm volatile("" ::: "memory"); }

  template <int Half>
  SPEC_INLINE void load(const float* sums) {
    settle();
    if constexpr (Half == 0) { _tile_loadd(0, sums, kSumBytes); _tile_loadd(1, sums + kStrip, kSumBytes); }
    else { _tile_loadd(2, sums, kSumBytes); _tile_loadd(3, sums + kStrip, kSumBytes); }
  }
  template <int Half>
  SPEC_INLINE void store(float* sums) {
    if constexpr (Half == 0) { _tile_stored(0, sums, kSumBytes); _tile_stored(1, sums + kStrip, kSumBytes); }
    else { _tile_stored(2, sums, kSumBytes); _tile_stored(3, sums + kStrip, kSumBytes); }
  }
  SPEC_INLINE void take_weights(const uint32_t* pairs) { _tile_loadd(6, pairs, 64); _tile_loadd(7, pairs + kStrip * kStrip, 64); }
  template <int Half>
  SPEC_INLINE void multiply(const BFloatBlock* inputs) {
    if constexpr (Half == 0) { _tile_stream_loadd(4, inputs, 64); _tile_dpbf16ps(0, 4, 6); _tile_dpbf16ps(1, 4, 7); }
    else { _tile_stream_loadd(5, inputs, 64); _tile_dpbf16ps(2, 5, 6); _tile_dpbf16ps(3, 5, 7); }
  }
};

}  // namespace
}  // namespace spec

#include "simd/matrix_unit.h"

const spec::MatrixUnitTable& spec::amx_kernels() {
  static constexpr MatrixUnitTable table = make_unit_table();
  return table;
}
#endif
