#pragma once

#include <vector>

#include "device.h"

namespace spec {

// One sequence's keys and values in float16, in pages that are added as it grows.
// AttentionTask describes a page.
class KvCache {
 public:
  KvCache(std::shared_ptr<Device> device, int layers, int heads, int head_size);
  KvCache(const KvCache&) = delete;

  // The caller holds the device's mutex for these.
  void reserve(int slots);
  void write(int layer, int head, int slot, const Half* key, const Half* value);
  const Half* const* pages(int layer) const { return pages_[layer].data(); }

  // Moves slot first + path[i] to first + i, and frees the pages well past those.
  void keep(int first, const std::vector<int>& path);

  size_t head_offset(int head) const { return static_cast<size_t>(head) * (head_size + padded_size) * kPagePositions; }

  const std::shared_ptr<Device> device;
  const int layers, heads, head_size, padded_size;

 private:
  Half* key_at(int layer, int head, int slot) const;
  Half* value_at(int layer, int head, int slot) const;

  std::vector<Buffer<Half>> storage_;       // one page of every layer each
  std::vector<std::vector<Half*>> pages_;  // [layer][page]
};

}  // namespace spec
