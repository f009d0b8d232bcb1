// NEON with the dot-product extension: Apple silicon, Graviton 2 and later, Raspberry Pi 5.
#include <arm_neon.h>

#include "simd/prelude.h"

namespace spec {
namespace {

constexpr int kLanes = 4;
// Of 32 registers, 16 hold a block's weights and 8 its sums.
constexpr int kWeightVectors = 2, kDotRows = 4, kFloatSums = 24, kPairRows = 6;
constexpr ptrdiff_t kPrefetchBytes = 4096, kBusyPrefetchBytes = 4096;
constexpr int kLateRows = 0;

using Floats = float32x4_t;
using Words = uint32x4_t;

SPEC_INLINE void prefetch(const void* p, ptrdiff_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(p) + bytes), 0, 2);
}
SPEC_INLINE uint8x8_t load_32(const void* p) { return vreinterpret_u8_u32(vdup_n_u32(read_unaligned<uint32_t>(p))); }

SPEC_INLINE Words load_words(const void* p) { return vreinterpretq_u32_u8(vld1q_u8(static_cast<const uint8_t*>(p))); }
SPEC_INLINE void store_words(void* p, Words a) { vst1q_u8(static_cast<uint8_t*>(p), vreinterpretq_u8_u32(a)); }
SPEC_INLINE void load_columns(const void* p, size_t stride, Words* out) {
  const auto at = [&](int row) { return load_words(static_cast<const uint8_t*>(p) + row * stride); };
  const Words low_ac = vzip1q_u32(at(0), at(2)), high_ac = vzip2q_u32(at(0), at(2));
  const Words low_bd = vzip1q_u32(at(1), at(3)), high_bd = vzip2q_u32(at(1), at(3));
  out[0] = vzip1q_u32(low_ac, low_bd), out[1] = vzip2q_u32(low_ac, low_bd);
  out[2] = vzip1q_u32(high_ac, high_bd), out[3] = vzip2q_u32(high_ac, high_bd);
}
SPEC_INLINE Words to_high_bytes(const uint8_t* p) { return vreinterpretq_u32_u16(vshll_n_u8(vld1_u8(p), 8)); }
SPEC_INLINE Words scale_shorts(Words a, Words b) {
  return vreinterpretq_u32_s16(vqrdmulhq_s16(vreinterpretq_s16_u32(a), vreinterpretq_s16_u32(b)));
}
SPEC_INLINE Words widen(const uint8_t* p) { return vmovl_u16(vget_low_u16(vmovl_u8(load_32(p)))); }
SPEC_INLINE Words widen(const uint16_t* p) { return vmovl_u16(vld1_u16(p)); }
SPEC_INLINE Words look_up(const uint8_t* table, Words codes) {
  return vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table), vandq_u8(vreinterpretq_u8_u32(codes), vdupq_n_u8(0x8f))));
}
SPEC_INLINE Words splat_word(int32_t x) { return vdupq_n_u32(static_cast<uint32_t>(x)); }
SPEC_INLINE Words add(Words a, Words b) { return vaddq_u32(a, b); }
SPEC_INLINE Words mask(Words a, int32_t bits) { return vandq_u32(a, splat_word(bits)); }
SPEC_INLINE Words merge(Words a, Words b) { return vorrq_u32(a, b); }
SPEC_INLINE Words toggle(Words a, Words b) { return veorq_u32(a, b); }
SPEC_INLINE Words mul(Words a, Words b) { return vmulq_u32(a, b); }
SPEC_INLINE Words add_byte_pairs(Words a) { return vreinterpretq_u32_u16(vpaddlq_u8(vreinterpretq_u8_u32(a))); }
SPEC_INLINE Words gather(const uint32_t* table, Words indices) {
  return Words{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}
SPEC_INLINE Words shift_left(Words a, int bits) { return a << bits; }
SPEC_INLINE Words shift_right(Words a, int bits) { return a >> bits; }
SPEC_INLINE Words round_to_words(Floats a) { return vreinterpretq_u32_s32(vcvtnq_s32_f32(a)); }
SPEC_INLINE Words as_words(Floats a) { return vreinterpretq_u32_f32(a); }
SPEC_INLINE Floats as_floats(Words a) { return vreinterpretq_f32_u32(a); }
SPEC_INLINE Floats to_floats(Words a) { return vcvtq_f32_s32(vreinterpretq_s32_u32(a)); }
SPEC_INLINE void store_shorts(int16_t* p, Words a) { vst1_s16(p, vreinterpret_s16_u16(vmovn_u32(a))); }
SPEC_INLINE void store_bytes(int8_t* p, Words a) {
  const uint16x4_t shorts = vmovn_u32(a);
  const uint32_t bytes = vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(shorts, shorts))), 0);
  std::memcpy(p, &bytes, sizeof bytes);
}

SPEC_INLINE Floats splat(float x) { return vdupq_n_f32(x); }
SPEC_INLINE Floats splat(Half x) { return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(x.bits))); }
SPEC_INLINE Floats load(const float* p) { return vld1q_f32(p); }
SPEC_INLINE Floats load(const Half* p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&p->bits))); }
SPEC_INLINE Floats load(const BFloat* p) { return as_floats(vshll_n_u16(vld1_u16(&p->bits), 16)); }
SPEC_INLINE Floats load(const int8_t* p) {
  return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(load_32(p))))));
}
SPEC_INLINE void store(float* p, Floats a) { vst1q_f32(p, a); }
SPEC_INLINE void store(Half* p, Floats a) { vst1_u16(&p->bits, vreinterpret_u16_f16(vcvt_f16_f32(a))); }
SPEC_INLINE Floats add(Floats a, Floats b) { return vaddq_f32(a, b); }
SPEC_INLINE Floats subtract(Floats a, Floats b) { return vsubq_f32(a, b); }
SPEC_INLINE Floats mul(Floats a, Floats b) { return vmulq_f32(a, b); }
SPEC_INLINE Floats divide(Floats a, Floats b) { return vdivq_f32(a, b); }
SPEC_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
SPEC_INLINE Floats maximum(Floats a, Floats b) { return vmaxq_f32(a, b); }
SPEC_INLINE Floats minimum(Floats a, Floats b) { return vminq_f32(a, b); }
SPEC_INLINE float lane_sum(Floats a) { return vaddvq_f32(a); }
SPEC_INLINE float lane_max(Floats a) { return vmaxvq_f32(a); }

// No instruction adds a pair's products, so they are kept apart until the end.
struct PairSums {
  int32x4_t low, high;

  SPEC_INLINE void start(Words first) {
    low = vreinterpretq_s32_u32(vzip1q_u32(first, splat_word(0))), high = vreinterpretq_s32_u32(vzip2q_u32(first, splat_word(0)));
  }
  SPEC_INLINE Words total() const { return vreinterpretq_u32_s32(vpaddq_s32(low, high)); }
  SPEC_INLINE void add(Words a, Words b) {
    const int16x8_t left = vreinterpretq_s16_u32(a), right = vreinterpretq_s16_u32(b);
    low = vmlal_s16(low, vget_low_s16(left), vget_low_s16(right)), high = vmlal_high_s16(high, left, right);
  }
};

// Both sides of the instruction are signed, so 8-bit codes are made signed, which needs no bias.
template <int Bits, bool Biased>
struct Dot {
  Words words;

  static SPEC_INLINE Words prepare(Words codes) { return Bits == 8 ? veorq_u32(codes, vdupq_n_u32(0x80808080)) : codes; }
  SPEC_INLINE void start(const int32_t& bias) { words = splat_word(Biased && Bits < 8 ? bias : 0); }
  SPEC_INLINE Words total() const { return words; }
  SPEC_INLINE void add(Words weights, Words inputs, int, int) {
    const int32x4_t sums = vreinterpretq_s32_u32(words);
    words = vreinterpretq_u32_s32(vdotq_s32(sums, vreinterpretq_s8_u32(weights), vreinterpretq_s8_u32(inputs)));
  }
};

}  // namespace
}  // namespace spec

#include "simd/kernels.h"

const spec::KernelTable& spec::neon_kernels() {
  static constexpr KernelTable table = make_table("neon");
  return table;
}
