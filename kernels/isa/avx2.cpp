// AVX2 with FMA and F16C: x86 processors since 2013.
#include <immintrin.h>

#include "simd/prelude.h"

namespace spec {
namespace {

constexpr int kLanes = 8;
// Of 16 registers, 4 hold sums, and most of a block's weights wait in L1.
constexpr int kWeightVectors = 2, kDotRows = 2, kFloatSums = 12, kPairRows = 6;
constexpr ptrdiff_t kPrefetchBytes = 1024, kBusyPrefetchBytes = 2048;  // the best on Zen 3
constexpr int kLateRows = 12;

using Floats = __m256;
using Words = __m256i;

SPEC_INLINE __m128i load_128(const void* p) { return _mm_loadu_si128(static_cast<const __m128i*>(p)); }
SPEC_INLINE void prefetch(const void* p, ptrdiff_t bytes) {
  _mm_prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(p) + bytes), _MM_HINT_T1);
}

SPEC_INLINE Words load_words(const void* p) { return _mm256_loadu_si256(static_cast<const Words*>(p)); }
SPEC_INLINE void store_words(void* p, Words a) { _mm256_storeu_si256(static_cast<Words*>(p), a); }
SPEC_INLINE void load_columns(const void* p, size_t stride, Words* out) {
  const auto at = [&](int row) { return load_128(static_cast<const uint8_t*>(p) + row * stride); };
  const auto rows = [&](int row) { return _mm256_inserti128_si256(_mm256_castsi128_si256(at(row)), at(row + 4), 1); };
  const Words a = rows(0), b = rows(1), c = rows(2), d = rows(3);
  const Words low_ab = _mm256_unpacklo_epi32(a, b), high_ab = _mm256_unpackhi_epi32(a, b);
  const Words low_cd = _mm256_unpacklo_epi32(c, d), high_cd = _mm256_unpackhi_epi32(c, d);
  out[0] = _mm256_unpacklo_epi64(low_ab, low_cd), out[1] = _mm256_unpackhi_epi64(low_ab, low_cd);
  out[2] = _mm256_unpacklo_epi64(high_ab, high_cd), out[3] = _mm256_unpackhi_epi64(high_ab, high_cd);
}
SPEC_INLINE Words to_high_bytes(const uint8_t* p) { return _mm256_slli_epi16(_mm256_cvtepu8_epi16(load_128(p)), 8); }
SPEC_INLINE Words scale_shorts(Words a, Words b) { return _mm256_mulhrs_epi16(a, b); }
SPEC_INLINE Words widen(const uint8_t* p) { return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(p))); }
SPEC_INLINE Words widen(const uint16_t* p) { return _mm256_cvtepu16_epi32(load_128(p)); }
SPEC_INLINE Words look_up(const uint8_t* table, Words codes) {
  return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(table)), codes);
}
SPEC_INLINE Words splat_word(int32_t x) { return _mm256_set1_epi32(x); }
SPEC_INLINE Words add(Words a, Words b) { return _mm256_add_epi32(a, b); }
SPEC_INLINE Words mask(Words a, int32_t bits) { return _mm256_and_si256(a, splat_word(bits)); }
SPEC_INLINE Words merge(Words a, Words b) { return _mm256_or_si256(a, b); }
SPEC_INLINE Words toggle(Words a, Words b) { return _mm256_xor_si256(a, b); }
SPEC_INLINE Words mul(Words a, Words b) { return _mm256_mullo_epi32(a, b); }
SPEC_INLINE Words add_byte_pairs(Words a) { return _mm256_maddubs_epi16(a, _mm256_set1_epi8(1)); }
// The gather instruction takes 30 cycles on Intel's processors with the microcode against Downfall.
SPEC_INLINE Words gather(const uint32_t* table, Words indices) {
  alignas(32) uint32_t at[kLanes];
  _mm256_store_si256(reinterpret_cast<Words*>(at), indices);
#ifdef __GNUC__
  asm("" : "+m"(at));  // or GCC would pick the lanes out of the register, which is slower
#endif
  const auto word = [&](int lane) { return splat_word(static_cast<int32_t>(table[at[lane]])); };
  const auto pair = [&](int lane) { return _mm256_blend_epi32(word(lane), word(lane + 1), 0xaa); };
  return _mm256_blend_epi32(_mm256_blend_epi32(pair(0), pair(2), 0xcc), _mm256_blend_epi32(pair(4), pair(6), 0xcc), 0xf0);
}
SPEC_INLINE Words shift_left(Words a, int bits) { return _mm256_slli_epi32(a, bits); }
SPEC_INLINE Words shift_right(Words a, int bits) { return _mm256_srli_epi32(a, bits); }
SPEC_INLINE Words round_to_words(Floats a) { return _mm256_cvtps_epi32(a); }
SPEC_INLINE Words as_words(Floats a) { return _mm256_castps_si256(a); }
SPEC_INLINE Floats as_floats(Words a) { return _mm256_castsi256_ps(a); }
SPEC_INLINE Floats to_floats(Words a) { return _mm256_cvtepi32_ps(a); }
SPEC_INLINE __m128i to_shorts(Words a) { return _mm_packs_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1)); }
SPEC_INLINE void store_shorts(int16_t* p, Words a) { _mm_storeu_si128(reinterpret_cast<__m128i*>(p), to_shorts(a)); }
SPEC_INLINE void store_bytes(int8_t* p, Words a) {
  const __m128i shorts = to_shorts(a);
  _mm_storel_epi64(reinterpret_cast<__m128i*>(p), _mm_packs_epi16(shorts, shorts));
}

SPEC_INLINE Floats splat(float x) { return _mm256_set1_ps(x); }
SPEC_INLINE Floats splat(Half x) { return _mm256_cvtph_ps(_mm_set1_epi16(static_cast<int16_t>(x.bits))); }
SPEC_INLINE Floats load(const float* p) { return _mm256_loadu_ps(p); }
SPEC_INLINE Floats load(const Half* p) { return _mm256_cvtph_ps(load_128(p)); }
SPEC_INLINE Floats load(const BFloat* p) { return as_floats(shift_left(_mm256_cvtepu16_epi32(load_128(p)), 16)); }
SPEC_INLINE Floats load(const int8_t* p) {
  return to_floats(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(p))));
}
SPEC_INLINE void store(float* p, Floats a) { _mm256_storeu_ps(p, a); }
SPEC_INLINE void store(Half* p, Floats a) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(p), _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT));
}
SPEC_INLINE Floats add(Floats a, Floats b) { return _mm256_add_ps(a, b); }
SPEC_INLINE Floats subtract(Floats a, Floats b) { return _mm256_sub_ps(a, b); }
SPEC_INLINE Floats mul(Floats a, Floats b) { return _mm256_mul_ps(a, b); }
SPEC_INLINE Floats divide(Floats a, Floats b) { return _mm256_div_ps(a, b); }
SPEC_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
SPEC_INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
SPEC_INLINE Floats minimum(Floats a, Floats b) { return _mm256_min_ps(a, b); }

template <class Combine>
SPEC_INLINE float fold_lanes(Floats a, Combine combine) {
  a = combine(a, _mm256_permute2f128_ps(a, a, 1));
  a = combine(a, _mm256_permute_ps(a, 0x4e));
  return _mm256_cvtss_f32(combine(a, _mm256_permute_ps(a, 0xb1)));
}
SPEC_INLINE float lane_sum(Floats a) { return fold_lanes(a, [](Floats x, Floats y) { return add(x, y); }); }
SPEC_INLINE float lane_max(Floats a) { return fold_lanes(a, [](Floats x, Floats y) { return maximum(x, y); }); }

// Left alone, GCC reorders integer sums into trees, which spills them.
SPEC_INLINE void pin([[maybe_unused]] Words& sum) {
#ifdef __GNUC__
  asm volatile("" : "+x"(sum));
#endif
}

struct PairSums {
  Words words;

  SPEC_INLINE void start(Words first) { words = first; }
  SPEC_INLINE Words total() const { return words; }
  SPEC_INLINE void add(Words a, Words b) {
#ifdef __GNUC__
    // With the intrinsics GCC copies sums between registers, and there are none to spare.
    Words products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(words), "=&x"(products) : "x"(a), "x"(b));
#else
    words = _mm256_add_epi32(words, _mm256_madd_epi16(a, b));
#endif
  }
};

// Sums pairs of products in 16 bits for as long as they cannot overflow. Unsigned 8-bit codes would
// overflow at once, so they are made signed, which needs no bias, and lend their sign to the input.
template <int Bits, bool Biased>
struct Dot {
  static constexpr int kSafeSteps = Bits >= 7 ? 1 : 128 >> Bits;
  Words words, shorts;
  const int32_t* bias;

  static SPEC_INLINE Words prepare(Words codes) {
    return Bits == 8 ? _mm256_xor_si256(codes, _mm256_set1_epi8(-128)) : codes;
  }
  // The bias is added last, so that it holds no register meanwhile.
  SPEC_INLINE void start(const int32_t& first) { bias = &first; }
  SPEC_INLINE void add(Words weights, Words inputs, int step, int steps) {
    const Words pairs = Bits == 8 ? _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(inputs, weights))
                                  : _mm256_maddubs_epi16(weights, inputs);
    shorts = step % kSafeSteps == 0 ? pairs : _mm256_add_epi16(shorts, pairs);
    if ((step + 1) % kSafeSteps != 0 && step + 1 != steps) return pin(shorts);
    const Words widened = _mm256_madd_epi16(shorts, _mm256_set1_epi16(1));
    words = step < kSafeSteps ? widened : _mm256_add_epi32(words, widened);
    pin(words);
  }
  SPEC_INLINE Words total() const { return Biased && Bits < 8 ? _mm256_add_epi32(words, splat_word(*bias)) : words; }
};

}  // namespace
}  // namespace spec

#include "simd/kernels.h"

const spec::KernelTable& spec::avx2_kernels() {
  static constexpr KernelTable table = make_table("avx2");
  return table;
}
