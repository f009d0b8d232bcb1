#pragma once

#include "device.h"

namespace spec {

constexpr int kLargestHead = 4096;

EntryLayout entry_layout(int bits, int padded_size);

// One head's key or value at one position: its scales, and then its codes. `size` is the head's, without padding.
struct Entry {
  void encode(const KernelTable& kernels, const EntryLayout& layout, int size, const float* head);
  void decode(const EntryLayout& layout, int size, float* head) const;
  // To and from the form that slot files and other back ends have.
  void save(const KernelTable& kernels, const EntryLayout& layout, int size, uint8_t* saved) const;
  void restore(const KernelTable& kernels, const EntryLayout& layout, int size, const uint8_t* saved);

  alignas(Half) uint8_t bytes[2 + 2 * kLargestHead];
};

}  // namespace spec
