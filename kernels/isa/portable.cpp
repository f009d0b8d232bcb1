// Plain C++ for any processor, in short loops that compilers vectorize.
#include "simd/prelude.h"

namespace spec {
namespace {

constexpr int kLanes = 4;
// With one row at a time each format has one kernel, which keeps this file quick to compile.
constexpr int kWeightVectors = 1, kDotRows = 1, kFloatSums = 8, kPairRows = 2;
constexpr ptrdiff_t kPrefetchBytes = 0, kBusyPrefetchBytes = 0;
constexpr int kLateRows = 0;

template <class T>
struct Lanes { T lane[kLanes]; };
using Floats = Lanes<float>;
using Words = Lanes<uint32_t>;
struct Shorts { int16_t lane[2 * kLanes]; };

template <class F>
SPEC_INLINE auto each(F value_of) {
  Lanes<decltype(value_of(0))> result;
  for (int i = 0; i < kLanes; i++) result.lane[i] = value_of(i);
  return result;
}

SPEC_INLINE void prefetch(const void*, ptrdiff_t) {}

SPEC_INLINE Words load_words(const void* p) { return read_unaligned<Words>(p); }
SPEC_INLINE void store_words(void* p, Words a) { std::memcpy(p, &a, sizeof a); }
SPEC_INLINE void load_columns(const void* p, size_t stride, Words* out) {
  for (int word = 0; word < 4; word++)
    out[word] = each([&](int i) { return read_unaligned<uint32_t>(static_cast<const uint8_t*>(p) + i * stride + 4 * word); });
}
SPEC_INLINE Words to_high_bytes(const uint8_t* p) { return each([&](int i) { return uint32_t{p[2 * i]} << 8 | uint32_t{p[2 * i + 1]} << 24; }); }
SPEC_INLINE Words scale_shorts(Words a, Words b) {
  Shorts scaled = bit_cast<Shorts>(a);
  const Shorts factors = bit_cast<Shorts>(b);
  for (int i = 0; i < 2 * kLanes; i++) scaled.lane[i] = static_cast<int16_t>((scaled.lane[i] * factors.lane[i] + (1 << 14)) >> 15);
  return bit_cast<Words>(scaled);
}
template <class T>
SPEC_INLINE Words widen(const T* p) { return each([&](int i) { return uint32_t{p[i]}; }); }
SPEC_INLINE Words look_up(const uint8_t* table, Words codes) {
  struct Bytes { uint8_t at[sizeof(Words)]; } bytes = bit_cast<Bytes>(codes);
  for (uint8_t& code : bytes.at) code = code & 0x80 ? 0 : table[code & 15];
  return bit_cast<Words>(bytes);
}
SPEC_INLINE Words splat_word(int32_t x) { return each([&](int) { return static_cast<uint32_t>(x); }); }
SPEC_INLINE Words add(Words a, Words b) { return each([&](int i) { return a.lane[i] + b.lane[i]; }); }
SPEC_INLINE Words mask(Words a, uint32_t bits) { return each([&](int i) { return a.lane[i] & bits; }); }
SPEC_INLINE Words merge(Words a, Words b) { return each([&](int i) { return a.lane[i] | b.lane[i]; }); }
SPEC_INLINE Words toggle(Words a, Words b) { return each([&](int i) { return a.lane[i] ^ b.lane[i]; }); }
SPEC_INLINE Words mul(Words a, Words b) { return each([&](int i) { return a.lane[i] * b.lane[i]; }); }
SPEC_INLINE Words add_byte_pairs(Words a) { return each([&](int i) { return (a.lane[i] & 0xff00ff) + (a.lane[i] >> 8 & 0xff00ff); }); }
SPEC_INLINE Words gather(const uint32_t* table, Words indices) { return each([&](int i) { return table[indices.lane[i]]; }); }
SPEC_INLINE Words shift_left(Words a, int bits) { return each([&](int i) { return a.lane[i] << bits; }); }
SPEC_INLINE Words shift_right(Words a, int bits) { return each([&](int i) { return a.lane[i] >> bits; }); }
// Beside 1.5 * 2^23 a float's last place is 1. Unlike a cast, this is defined for NaN.
SPEC_INLINE Words round_to_words(Floats a) {
  return each([&](int i) { return bit_cast<uint32_t>(a.lane[i] + 0x1.8p23f) - 0x4b400000u; });
}
SPEC_INLINE Words as_words(Floats a) { return bit_cast<Words>(a); }
SPEC_INLINE Floats as_floats(Words a) { return bit_cast<Floats>(a); }
SPEC_INLINE Floats to_floats(Words a) {
  return each([&](int i) { return static_cast<float>(static_cast<int32_t>(a.lane[i])); });
}
SPEC_INLINE void store_shorts(int16_t* p, Words a) {
  for (int i = 0; i < kLanes; i++) p[i] = static_cast<int16_t>(a.lane[i]);
}
SPEC_INLINE void store_bytes(int8_t* p, Words a) {
  for (int i = 0; i < kLanes; i++) p[i] = static_cast<int8_t>(a.lane[i]);
}

SPEC_INLINE Floats splat(float x) { return each([&](int) { return x; }); }
SPEC_INLINE Floats splat(Half x) { return splat(to_float(x)); }
template <class T>
SPEC_INLINE Floats load(const T* p) { return each([&](int i) { return to_float(p[i]); }); }
SPEC_INLINE Floats load(const int8_t* p) { return each([&](int i) { return static_cast<float>(p[i]); }); }
SPEC_INLINE void store(float* p, Floats a) { std::memcpy(p, &a, sizeof a); }
SPEC_INLINE void store(Half* p, Floats a) {
  for (int i = 0; i < kLanes; i++) p[i] = to_half(a.lane[i]);
}
SPEC_INLINE Floats add(Floats a, Floats b) { return each([&](int i) { return a.lane[i] + b.lane[i]; }); }
SPEC_INLINE Floats subtract(Floats a, Floats b) { return each([&](int i) { return a.lane[i] - b.lane[i]; }); }
SPEC_INLINE Floats mul(Floats a, Floats b) { return each([&](int i) { return a.lane[i] * b.lane[i]; }); }
SPEC_INLINE Floats divide(Floats a, Floats b) { return each([&](int i) { return a.lane[i] / b.lane[i]; }); }
SPEC_INLINE Floats mul_add(Floats a, Floats b, Floats c) { return add(mul(a, b), c); }
// As on x86, a comparison with NaN gives the second argument.
SPEC_INLINE Floats maximum(Floats a, Floats b) {
  return each([&](int i) { return a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]; });
}
SPEC_INLINE Floats minimum(Floats a, Floats b) {
  return each([&](int i) { return a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i]; });
}
SPEC_INLINE float lane_sum(Floats a) { return (a.lane[0] + a.lane[1]) + (a.lane[2] + a.lane[3]); }
SPEC_INLINE float lane_max(Floats a) { return fmaxf(fmaxf(a.lane[0], a.lane[1]), fmaxf(a.lane[2], a.lane[3])); }

struct PairSums {
  uint32_t sums[2 * kLanes];

  SPEC_INLINE void start(Words first) {
    for (int i = 0; i < 2 * kLanes; i++) sums[i] = i % 2 ? 0 : first.lane[i / 2];
  }
  SPEC_INLINE Words total() const { return each([&](int i) { return sums[2 * i] + sums[2 * i + 1]; }); }
  SPEC_INLINE void add(Words a, Words b) {
    const Shorts left = bit_cast<Shorts>(a), right = bit_cast<Shorts>(b);
    for (int i = 0; i < 2 * kLanes; i++) sums[i] += static_cast<uint32_t>(left.lane[i] * right.lane[i]);
  }
};

// Multiplies in 16 bits, which every vector unit can do, and where one product always fits.
template <int Bits, bool Biased>
struct Dot {
  Words words;

  static SPEC_INLINE Words prepare(Words codes) { return codes; }
  SPEC_INLINE void start(const int32_t& bias) { words = splat_word(Biased ? bias : 0); }
  SPEC_INLINE Words total() const { return words; }
  SPEC_INLINE void add(Words weights, Words inputs, int, int) {
    const Shorts w = bit_cast<Shorts>(weights), x = bit_cast<Shorts>(inputs);
    Shorts even, odd;
    for (int i = 0; i < 2 * kLanes; i++) {
      even.lane[i] = static_cast<int16_t>((w.lane[i] & 0xff) * static_cast<int8_t>(x.lane[i]));
      odd.lane[i] = static_cast<int16_t>((static_cast<uint16_t>(w.lane[i]) >> 8) * (x.lane[i] >> 8));
    }
    add_pairs(bit_cast<Words>(even));
    add_pairs(bit_cast<Words>(odd));
  }
  SPEC_INLINE void add_pairs(Words pairs) {
    for (int i = 0; i < kLanes; i++)
      words.lane[i] += (static_cast<int32_t>(pairs.lane[i] << 16) >> 16) + (static_cast<int32_t>(pairs.lane[i]) >> 16);
  }
};

}  // namespace
}  // namespace spec

#include "simd/kernels.h"

const spec::KernelTable& spec::portable_kernels() {
  static constexpr KernelTable table = make_table("portable");
  return table;
}

namespace spec {
namespace {

// Stands in for AMX.
struct MatrixUnit {
  float held[2][kUnitRows][kPanelRows];
  const uint32_t* weights;

  template <int Half>
  void load(const float* sums) { std::memcpy(held[Half], sums, sizeof held[Half]); }
  template <int Half>
  void store(float* sums) { std::memcpy(sums, held[Half], sizeof held[Half]); }
  void take_weights(const uint32_t* pairs) { weights = pairs; }
  template <int Half>
  void multiply(const BFloatBlock* inputs) {
    for (int row = 0; row < kUnitRows; row++) {
      for (int input = 0; input < kBlockInputs; input++) {
        const float value = to_float(BFloat{static_cast<uint16_t>(inputs[row].bits[input])});
        for (int output = 0; output < kPanelRows; output++) {
          const uint32_t pair = weights[(output / kStrip * kStrip + input / 2) * kStrip + output % kStrip];
          held[Half][row][output] += value * to_float(BFloat{static_cast<uint16_t>(pair >> input % 2 * 16)});
        }
      }
    }
  }
};

}  // namespace
}  // namespace spec

#include "simd/matrix_unit.h"

const spec::MatrixUnitTable& spec::plain_unit_kernels() {
  static constexpr MatrixUnitTable table = make_unit_table();
  return table;
}
