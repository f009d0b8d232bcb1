// Makes the 16-bit codes that attention multiplies. attention_task.h has the layouts.
#pragma once

namespace spec {
namespace {

constexpr int kPageStrips = kPagePositions / kStrip, kPagePairs = kPagePositions / 2;
constexpr int kStripCodes = 2 * kStrip;
constexpr float kLargestCode = (1 << kCodeBits) - 1, kLargestShort = 32767;

SPEC_INLINE Floats magnitude(Floats x) { return as_floats(mask(as_words(x), 0x7fffffff)); }
SPEC_INLINE Words as_pair(Words low, Words high) { return merge(mask(low, 0xffff), shift_left(high, 16)); }

Half round_entry(const Half* values, int size, int16_t* codes) {
  Floats largest = splat(0.0f), poison = splat(0.0f);
  for (int i = 0; i < size; i += kLanes)
    largest = maximum(largest, magnitude(load(values + i))), poison = mul_add(load(values + i), splat(0.0f), poison);
  const float power = bit_cast<float>(bit_cast<uint32_t>(lane_max(largest)) & 0x7f800000) / (1 << (kCodeBits - 1));
  // `poison` is NaN if any value is not finite. No float16 is finer than 2^-24.
  const float step = (power < 0x1p-24f ? 0x1p-24f : power) + lane_sum(poison);
  for (int i = 0; i < size; i += kLanes) store_shorts(codes + i, round_to_words(mul(load(values + i), splat(1 / step))));
  return to_half(step);
}

// The step that makes `count` codes as large as they can be, if their products with an entry's must add up in a word.
SPEC_INLINE float step_for(float largest, float sum, int count) {
  const float by_largest = largest / kLargestShort, by_sum = sum / static_cast<float>((1 << (31 - kCodeBits)) - count);
  return by_largest > by_sum ? by_largest : by_sum;  // and so NaN, if the sum is
}

float round_query(const float* values, int size, int16_t* codes) {
  Floats largest = splat(0.0f), sum = splat(0.0f);
  for (int i = 0; i < size; i += kLanes)
    largest = maximum(largest, magnitude(load(values + i))), sum = add(sum, magnitude(load(values + i)));
  const float step = step_for(lane_max(largest), lane_sum(sum), size);
  const Floats inverse = splat(step > 1e-30f ? 1 / step : 0.0f);
  for (int i = 0; i < size; i += kLanes) store_shorts(codes + i, round_to_words(mul(load(values + i), inverse)));
  return step;
}

// The keys or the values of one head in one page.
struct PagePart {
  const uint8_t* start;
  EntryLayout layout;

  SPEC_INLINE const Half* scales(int block) const { return reinterpret_cast<const Half*>(start) + block * kPagePositions; }
  SPEC_INLINE const uint8_t* codes() const { return reinterpret_cast<const uint8_t*>(scales(layout.scales)); }
  SPEC_INLINE Upcoming upcoming() const { return {start, static_cast<size_t>(layout.bytes) * kPagePositions}; }
  // A narrow code is widened to the top of 16 bits, where it is this many times as large.
  SPEC_INLINE float gain() const { return static_cast<float>(1 << (16 - layout.bits)); }

  // What a 16-bit code of each seat is worth.
  void steps(float* out) const {
    for (int seat = 0; seat < kPagePositions; seat += kLanes) {
      Floats largest = magnitude(load(scales(0) + seat));
      for (int block = 1; block < layout.scales; block++) {
        const Floats scale = magnitude(load(scales(block) + seat));
        largest = mul_add(scale, splat(0.0f), maximum(scale, largest));  // keeps either's NaN
      }
      store(out + seat, layout.bits == 16 ? largest : mul(largest, splat(32768 / kLargestCode / gain())));
    }
  }

  // What scale_shorts needs to put a block's widened codes in those steps.
  SPEC_INLINE Words factors(int block, int seat, const float* steps) const {
    const Floats step = maximum(load(steps + seat), splat(1e-30f));
    return round_to_words(divide(mul(load(scales(block) + seat), splat(32768 / gain())), step));
  }
};

// A vector of pairs of units. With 4 bits, the high nibbles' codes go `apart` from the low ones'.
template <int Bits>
SPEC_INLINE void widen_pairs(const uint8_t* units, Words factors, int16_t* out, int apart) {
  const Words bytes = to_high_bytes(units);
  if constexpr (Bits == 8) {
    store_words(out, scale_shorts(bytes, factors));
  } else {
    const auto code = [](Words top) { return toggle(mask(top, static_cast<int32_t>(0xf000f000)), splat_word(static_cast<int32_t>(0x80008000))); };
    store_words(out, scale_shorts(code(shift_left(bytes, 4)), factors));
    store_words(out + apart, scale_shorts(code(bytes), factors));
  }
}

template <int Bits>
void widen_keys(const PagePart& keys, const float* steps, int seats, int16_t* out) {
  const uint8_t* units = keys.codes();
  for (int seat = 0; seat < seats; seat += kStrip) {
    for (int block = 0; block < keys.layout.scales; block++, out += kStrip * kBlockInputs) {
      Words factors[kStrip / kLanes];
      SPEC_UNROLL for (int v = 0; v < kStrip / kLanes; v++) {
        const Words each = keys.factors(block, seat + v * kLanes, steps);
        factors[v] = as_pair(each, each);
      }
      for (int pair = 0; pair < 2 * Bits; pair++, units += kStripCodes)
        SPEC_UNROLL for (int v = 0; v < kStrip / kLanes; v++)
          widen_pairs<Bits>(units + 2 * v * kLanes, factors[v], out + pair * kStripCodes + 2 * v * kLanes, 8 * kStripCodes);
    }
  }
}

template <int Bits>
void widen_values(const PagePart& values, const float* steps, int seats, int columns, int16_t* out) {
  constexpr int strip = kPagePairs * kStripCodes;
  const uint8_t* units = values.codes();
  for (int block = 0; block < columns / kBlockInputs; block++, units += Bits / 4 * strip, out += 2 * strip) {
    int16_t factors[kPagePositions];
    for (int seat = 0; seat < seats; seat += kLanes) store_shorts(factors + seat, values.factors(block, seat, steps));
    for (int pair = 0; pair < (seats + 1) / 2; pair++) {
      const Words both = splat_word(read_unaligned<int32_t>(factors + 2 * pair));
      SPEC_UNROLL for (int first = 0; first < Bits / 4 * strip; first += strip)
        SPEC_UNROLL for (int at = first; at < first + kStripCodes; at += 2 * kLanes)
          widen_pairs<Bits>(units + pair * kStripCodes + at, both, out + pair * kStripCodes + at, strip);
    }
  }
}

// These give the first `seats` in 16 bits: where they lie if they can, and otherwise in `scratch`.
const int16_t* key_codes(const PagePart& keys, const float* steps, int seats, int16_t* scratch) {
  if (keys.layout.bits == 16) return reinterpret_cast<const int16_t*>(keys.codes());
  (keys.layout.bits == 8 ? widen_keys<8> : widen_keys<4>)(keys, steps, seats, scratch);
  return scratch;
}

const int16_t* value_codes(const PagePart& values, const float* steps, int seats, int columns, int16_t* scratch) {
  if (values.layout.bits == 16) return reinterpret_cast<const int16_t*>(values.codes());
  (values.layout.bits == 8 ? widen_values<8> : widen_values<4>)(values, steps, seats, columns, scratch);
  return scratch;
}

// One strip of keys, from the latents in the 16 seats from `first` on. A block's channels i and i + 16 become a pair.
void latents_as_keys(const int16_t* latents, int first, int size, int16_t* keys) {
  constexpr int strip = kPagePairs * kStripCodes;
  latents += first / 2 * kStripCodes;
  for (int block = 0; block < size / kBlockInputs; block++, latents += 2 * strip, keys += kStrip * kStripCodes) {
    alignas(64) int32_t pairs[kStrip][kStrip];  // by seat
    SPEC_UNROLL for (int seat = 0; seat < kStrip; seat += 2) {
      SPEC_UNROLL for (int lane = 0; lane < kStrip; lane += kLanes) {
        const int16_t* source = latents + seat / 2 * kStripCodes + 2 * lane;
        const Words early = load_words(source), late = load_words(source + strip);
        store_words(&pairs[seat][lane], as_pair(early, late));
        store_words(&pairs[seat + 1][lane], merge(shift_right(early, 16), mask(late, ~0xffff)));
      }
    }
    SPEC_UNROLL for (int seat = 0; seat < kStrip; seat += kLanes) {
      SPEC_UNROLL for (int pair = 0; pair < kStrip; pair += 4) {
        Words columns[4];
        load_columns(&pairs[seat][pair], sizeof pairs[0], columns);
        SPEC_UNROLL for (int i = 0; i < 4; i++) store_words(keys + (pair + i) * kStripCodes + 2 * seat, columns[i]);
      }
    }
  }
}

}  // namespace
}  // namespace spec
