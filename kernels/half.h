// 16-bit floats in plain C++. The functions are static so that a copy built for one instruction
// set is never linked into code for another.
#pragma once

#include <cstdint>
#include <cstring>

namespace spec {

struct Half { uint16_t bits; };
struct BFloat { uint16_t bits; };

template <class To, class From>
static inline To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

template <class T>
static inline T read_unaligned(const void* source) {
  T result;
  std::memcpy(&result, source, sizeof result);
  return result;
}

static inline float to_float(float value) { return value; }
static inline float to_float(BFloat value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

static inline float to_float(Half value) {
  const uint32_t sign = uint32_t{value.bits & 0x8000u} << 16;
  const uint32_t magnitude = uint32_t{value.bits & 0x7fffu} << 13;
  // Multiplying by 2^112 moves the exponent's bias from 15 to 127, subnormals included.
  const uint32_t finite = bit_cast<uint32_t>(bit_cast<float>(magnitude) * 0x1p112f);
  return bit_cast<float>(sign | finite | (magnitude >= 0x0f800000u ? 0x7f800000u : 0u));
}

// Rounds to the nearest value, ties to even.
static inline Half to_half(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffffu;
  uint32_t result;
  if (magnitude >= 0x47800000u) {
    result = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
  } else if (magnitude < 0x38800000u) {
    // Beside 0.5, a float's last place is 2^-24: the step of a subnormal half.
    result = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000u;
  } else {
    result = (magnitude - (112u << 23) + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  }
  return Half{static_cast<uint16_t>(result | ((bits >> 16) & 0x8000u))};
}

}  // namespace spec
