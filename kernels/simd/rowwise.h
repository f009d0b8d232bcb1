// Operations on one row at a time.
#pragma once

namespace spec {
namespace {

// e^x within about 2 units in the last place. It saturates at e^-87 and e^88, and keeps NaN.
SPEC_INLINE Floats exponential(Floats x) {
  x = minimum(splat(88.0f), maximum(splat(-87.0f), x));
  const Words power = round_to_words(mul(x, splat(1.44269504f)));
  // ln 2 in two parts, the first short enough that its product with `power` is exact.
  Floats rest = mul_add(to_floats(power), splat(-0.693359375f), x);
  rest = mul_add(to_floats(power), splat(2.12194440e-4f), rest);
  constexpr float taylor[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f};
  Floats series = splat(1.0f / 5040);
  SPEC_UNROLL for (int i = 0; i < 7; i++) series = mul_add(series, rest, splat(taylor[i]));
  return mul(series, as_floats(shift_left(add(power, splat_word(127)), 23)));
}

void rms_norm(const float* x, const float* weight, float epsilon, int size, float* out) {
  const int whole = size / kLanes * kLanes;
  Floats squares = splat(0.0f);
  for (int i = 0; i < whole; i += kLanes) squares = mul_add(load(x + i), load(x + i), squares);
  float sum = lane_sum(squares);
  for (int i = whole; i < size; i++) sum += x[i] * x[i];
  const float scale = 1.0f / sqrtf(sum / size + epsilon);
  for (int i = 0; i < whole; i += kLanes) store(out + i, mul(mul(load(x + i), splat(scale)), load(weight + i)));
  for (int i = whole; i < size; i++) out[i] = x[i] * scale * weight[i];
}

void quantize(const float* x, int blocks, int zero, int groups, InputBlock* out, int stride) {
  constexpr int vectors = kBlockInputs / kLanes;
  for (int block = 0; block < blocks; block++, x += kBlockInputs, out += stride) {
    Floats largest = splat(0.0f), poison = splat(0.0f);
    SPEC_UNROLL for (int v = 0; v < vectors; v++) {
      const Floats values = load(x + v * kLanes);
      largest = maximum(largest, as_floats(mask(as_words(values), 0x7fffffff)));
      poison = mul_add(values, splat(0.0f), poison);
    }
    // `poison` is NaN if any input is not finite. Rounding would otherwise hide that.
    const float scale = lane_max(largest) / 127.0f + lane_sum(poison);
    const Floats inverse = splat(scale > 1e-30f ? 1.0f / scale : 0.0f);
    Floats halves[2] = {splat(0.0f), splat(0.0f)};
    SPEC_UNROLL for (int v = 0; v < vectors; v++) {
      const Words codes = round_to_words(mul(load(x + v * kLanes), inverse));
      store_bytes(out->codes + v * kLanes, codes);
      halves[2 * v / vectors] = add(halves[2 * v / vectors], to_floats(codes));
    }
    const float low = lane_sum(halves[0]), high = lane_sum(halves[1]);
    const float sums[2] = {groups == 2 ? low : low + high, high};
    out->scale = scale;
    for (int group = 0; group < 2; group++) {
      if (zero == 0) out->sums[group] = scale * sums[group];
      else out->bias[group] = scale == scale ? -zero * static_cast<int>(sums[group]) : 0;
    }
  }
}

// value * sigmoid(gate)
SPEC_INLINE Floats gated(Floats value, Floats gate) {
  return divide(value, add(splat(1.0f), exponential(mul(gate, splat(-1.0f)))));
}

void silu_gate(float* gate, const float* up, int size) {
  for (int i = 0; i < size; i += kLanes) store(gate + i, mul(gated(load(gate + i), load(gate + i)), load(up + i)));
}

// (1 + tanh(z)) / 2 is sigmoid(2z), and GELU's z is sqrt(2 / pi) * (x + 0.044715 x^3).
void gelu_gate(float* gate, const float* up, int size) {
  for (int i = 0; i < size; i += kLanes) {
    const Floats x = load(gate + i);
    const Floats doubled = mul(x, mul_add(mul(x, x), splat(0.0713548163f), splat(1.59576912f)));
    store(gate + i, mul(gated(x, doubled), load(up + i)));
  }
}

void clamped_gate(float* gate, const float* up, int size) {
  for (int i = 0; i < size; i += kLanes) {
    const Floats x = minimum(splat(7.0f), load(gate + i)), y = minimum(splat(7.0f), maximum(splat(-7.0f), load(up + i)));
    store(gate + i, mul(gated(x, mul(x, splat(1.702f))), add(y, splat(1.0f))));
  }
}

void sigmoid_gate(float* values, const float* gates, int size) {
  for (int i = 0; i < size; i += kLanes) store(values + i, gated(load(values + i), load(gates + i)));
}

float dot(const float* a, const float* b, int size) {
  Floats sum = splat(0.0f);
  for (int i = 0; i < size; i += kLanes) sum = mul_add(load(a + i), load(b + i), sum);
  return lane_sum(sum);
}

int64_t skip_below(const float* values, int64_t first, int64_t size, float floor) {
  for (; first + kScanValues <= size; first += kScanValues) {
    Floats largest = splat(floor);
    SPEC_UNROLL for (int i = 0; i < kScanValues; i += kLanes) largest = maximum(load(values + first + i), largest);
    if (!(lane_max(largest) <= floor)) break;
  }
  return first;
}

void to_halves(const float* x, int size, Half* out) {
  int i = 0;
  for (; i + kLanes <= size; i += kLanes) store(out + i, load(x + i));
  for (; i < size; i++) out[i] = to_half(x[i]);
}

}  // namespace
}  // namespace spec
