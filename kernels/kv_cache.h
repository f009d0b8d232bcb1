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

  // A cache with this one's first `slots`. Whole pages are shared until either would write to them.
  std::unique_ptr<KvCache> fork(int slots);

  // One layer's first `slots`, as [slot][key or value][head][size].
  void read_layer(int layer, int slots, Half* out) const;
  void write_layer(int layer, int slots, const Half* entries);

  size_t head_offset(int head) const { return static_cast<size_t>(head) * (head_size + padded_size) * kPagePositions; }

  const std::shared_ptr<Device> device;
  const int layers, heads, head_size, padded_size;

 private:
  using Page = std::shared_ptr<Buffer<Half>>;  // of every layer

  Page new_page(const Buffer<Half>* original) const;
  void set_page(size_t index, Page page);
  void own_pages_from(int slot);
  int64_t capacity() const { return static_cast<int64_t>(storage_.size()) * kPagePositions; }
  Half* key_at(int layer, int head, int slot) const;
  Half* value_at(int layer, int head, int slot) const;

  std::vector<Page> storage_;
  std::vector<std::vector<Half*>> pages_;  // [layer][page]
};

}  // namespace spec
