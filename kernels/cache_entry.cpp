#include "cache_entry.h"

#include <algorithm>
#include <cmath>

namespace spec {
namespace {

// Rounds a block as GGUF's Q8_0 or Q4_0 does, and returns its scale.
Half round_block(const float* x, int bits, uint8_t* codes) {
  float extreme = 0, poison = 0;
  for (int i = 0; i < kBlockInputs; i++) {
    if (std::fabs(x[i]) > std::fabs(extreme)) extreme = x[i];
    poison += 0 * x[i];
  }
  const float scale = (bits == 8 ? std::fabs(extreme) / 127 : extreme / -8) + poison;
  const bool usable = std::fabs(scale) > 1e-30f;
  const float inverse = usable ? 1 / scale : 0;
  const auto scaled = [&](int i) { return usable ? x[i] * inverse : 0; };
  const auto nibble = [&](int i) { return std::min(15, static_cast<int>(scaled(i) + 8.5f)); };
  for (int i = 0; i < 4 * bits; i++)
    codes[i] = bits == 8 ? static_cast<int>(scaled(i) + std::copysign(0.5f, scaled(i))) : nibble(i) | nibble(i + 16) << 4;
  return to_half(scale);
}

}  // namespace

EntryLayout entry_layout(int bits, int padded_size) {
  require(bits == 16 || bits == 8 || bits == 4, "a cache holds 16, 8 or 4 bits");
  return {bits, padded_size};
}

void Entry::encode(const KernelTable& kernels, const EntryLayout& layout, int size, const float* head) {
  if (layout.bits == 16) {
    Half halves[kLargestHead];
    kernels.to_halves(head, size, halves);
    return restore(kernels, layout, size, reinterpret_cast<const uint8_t*>(halves));
  }
  for (int block = 0; block < layout.scales; block++) {
    float padded[kBlockInputs] = {};
    std::copy_n(head + block * kBlockInputs, std::min(kBlockInputs, size - block * kBlockInputs), padded);
    reinterpret_cast<Half*>(bytes)[block] = round_block(padded, layout.bits, bytes + 2 * layout.scales + block * 4 * layout.bits);
  }
}

void Entry::decode(const EntryLayout& layout, int size, float* head) const {
  const Half* scales = reinterpret_cast<const Half*>(bytes);
  const uint8_t* codes = bytes + 2 * layout.scales;
  if (layout.bits == 16) {
    const float step = to_float(scales[0]);
    for (int i = 0; i < size; i++) head[i] = step * reinterpret_cast<const int16_t*>(codes)[i];
    return;
  }
  for (int i = 0; i < size; i++) {
    const int block = i / kBlockInputs;
    const int code = layout.bits == 8 ? static_cast<int8_t>(codes[i]) : (codes[block * 16 + i % 16] >> (i & 16) / 4 & 15) - 8;
    head[i] = to_float(scales[block]) * code;
  }
}

void Entry::save(const KernelTable& kernels, const EntryLayout& layout, int size, uint8_t* saved) const {
  if (layout.bits != 16) return void(std::memcpy(saved, bytes, layout.bytes));
  float head[kLargestHead];
  Half halves[kLargestHead];
  decode(layout, size, head);
  kernels.to_halves(head, size, halves);
  std::memcpy(saved, halves, size * sizeof(Half));
}

void Entry::restore(const KernelTable& kernels, const EntryLayout& layout, int size, const uint8_t* saved) {
  if (layout.bits != 16) return void(std::memcpy(bytes, saved, layout.bytes));
  Half halves[kLargestHead];
  std::memcpy(halves, saved, size * sizeof(Half));
  std::fill(halves + size, halves + layout.size, Half{0});
  *reinterpret_cast<Half*>(bytes) = kernels.round_entry(halves, layout.size, reinterpret_cast<int16_t*>(bytes + 2));
}

}  // namespace spec
