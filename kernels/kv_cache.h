#pragma once

#include <vector>

#include "device.h"
#include "rotation.h"

namespace spec {

// One sequence's keys and values in pages that are added as it grows.
// AttentionTask describes a page. With no key bits it is latent: a value is its own key.
class KvCache {
 public:
  KvCache(std::shared_ptr<Device> device, int layers, int heads, int head_size, int key_bits, int value_bits);
  KvCache(const KvCache&) = delete;

  // The caller holds the device's mutex for these.
  void reserve(int slots);
  void write(int layer, int head, int slot, const float* key, const float* value, uint8_t* scratch);
  const uint8_t* const* pages(int layer) const { return pages_[layer].data(); }

  // Moves slot first + path[i] to first + i, and frees the pages well past those.
  void keep(int first, const std::vector<int>& path);

  // Removes `count` of the first `slots`, from `first` on. The later keys move up, and from `channel` on they
  // are turned by the rotation.
  void drop(int first, int count, int slots, const Rotation& rotation, int channel, bool adjacent_pairs);

  // A cache with this one's first `slots`. Whole pages are shared until either would write to them.
  std::unique_ptr<KvCache> fork(int slots);

  // One layer's first `slots`. Each is every head's key and then every head's value, as entries.
  void read_layer(int layer, int slots, uint8_t* out) const;
  void write_layer(int layer, int slots, const uint8_t* entries);
  size_t slot_bytes() const { return static_cast<size_t>(heads) * (keys.bytes + value_bytes()); }

  bool latent() const { return keys.bits == 0; }
  size_t head_offset(int head) const { return static_cast<size_t>(head) * (keys.bytes + values.bytes) * kPagePositions; }

  const std::shared_ptr<Device> device;
  const int layers, heads, head_size, padded_size;
  const EntryLayout keys, values;

 private:
  using Page = std::shared_ptr<Buffer<uint8_t>>;  // of every layer

  Page new_page(const Buffer<uint8_t>* original) const;
  void set_page(size_t index, Page page);
  void own_pages_from(int slot);
  int64_t capacity() const { return static_cast<int64_t>(storage_.size()) * kPagePositions; }
  int value_bytes() const { return values.bits == 16 ? 2 * head_size : values.bytes; }  // without padding
  uint8_t* value_at(int layer, int head, int slot) const;
  // Calls visit(offset in the entry, its place in the page) for each number and byte of a key.
  template <class Visit>
  void for_key(int layer, int head, int slot, const Visit& visit) const;
  void put_key(int layer, int head, int slot, const uint8_t* entry);
  void get_key(int layer, int head, int slot, uint8_t* entry) const;
  void encode(const EntryLayout& layout, const float* head, uint8_t* entry) const;
  void decode(const EntryLayout& layout, const uint8_t* entry, float* head) const;

  std::vector<Page> storage_;
  std::vector<std::vector<uint8_t*>> pages_;  // [layer][page]
};

}  // namespace spec
