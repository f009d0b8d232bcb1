#pragma once

#include <algorithm>
#include <array>
#include <tuple>
#include <vector>

#include "device.h"
#include "rotation.h"

namespace spec {

// A layer's heads, their size, the bits of its keys and of its values, and whether it slides.
// With no key bits it is latent: a value is its own key.
using CacheShape = std::tuple<int, int, int, int, bool>;

enum class Side { Key, Value };

// One layer's part of a cache's pages. attention_task.h describes the layout.
struct CacheLayer {
  CacheLayer(const CacheShape& shape, size_t offset);

  bool latent() const { return keys.bits == 0; }
  const EntryLayout& layout(Side side) const { return side == Side::Key ? keys : values; }
  size_t head_offset(int head) const { return static_cast<size_t>(head) * (keys.bytes + values.bytes) * kPagePositions; }
  size_t page_bytes() const { return head_offset(heads); }
  // Outside the cache, 16 bits are plain float16 numbers with no padding.
  size_t saved_bytes(Side side) const { return layout(side).bits == 16 ? 2 * head_size : layout(side).bytes; }
  size_t seat_bytes() const { return heads * (saved_bytes(Side::Key) + saved_bytes(Side::Value)); }

  // An entry is its scales and then its codes.
  void put(Side side, int head, int seat, const uint8_t* entry) const;
  void get(Side side, int head, int seat, uint8_t* entry) const;
  void move(int head, int from, int to) const;

  int heads, head_size, padded_size;
  EntryLayout keys, values;
  bool slides;
  size_t offset;  // in a page of its set
  std::vector<uint8_t*> pages;

 private:
  // Calls visit(offset in the entry, place in the page, a number of the type that is there) for all of an entry.
  template <class Visit>
  void for_entry(Side side, int head, int seat, const Visit& visit) const;
};

// One sequence's keys and values in pages that are added as it grows. Layers that slide have pages of their own.
class KvCache {
 public:
  KvCache(std::shared_ptr<Device> device, std::vector<CacheShape> shapes);
  KvCache(const KvCache&) = delete;

  // The caller holds the device's mutex for these.
  void reserve(int layer, int first, int end);
  void write(int layer, int head, int seat, const float* key, const float* value);
  const CacheLayer& layer(int index) const;

  // Moves seat first + path[i] to first + i, and frees the pages well past those.
  void keep(int first, const std::vector<int>& path);
  // Removes `count` of the first `seats`, from `first` on. The later keys move up, and each layer's are turned back by
  // its rope.
  void drop(int first, int count, int seats, const std::vector<Rope>& ropes);
  // Frees the sliding layers' pages that lie wholly within these seats.
  void release(int first, int end);
  // A cache with this one's first `seats`. Whole pages are shared until either would write to them.
  std::unique_ptr<KvCache> fork(int seats);

  // Some of a layer's seats. Each is every head's key and then every head's value, as entries.
  void read_layer(int layer, int first, int seats, uint8_t* out);
  void write_layer(int layer, int first, int seats, const uint8_t* entries);
  std::vector<size_t> seat_bytes() const;

  const std::shared_ptr<Device> device;

 private:
  using Page = std::shared_ptr<Buffer<uint8_t>>;  // of every layer of a set
  struct PageSet {
    size_t page_bytes = 0;
    std::vector<Page> pages;  // null where there is none
  };
  Page new_page(bool slides, const Buffer<uint8_t>* original) const;
  void set_page(bool slides, size_t index, Page page);
  void reserve_in(bool slides, int first, int end);
  void own_pages_from(int seat);
  int64_t capacity() const { return static_cast<int64_t>(std::max(sets_[0].pages.size(), sets_[1].pages.size())) * kPagePositions; }
  // Calls visit(layer's index, head) for each head of each layer, on the pool's threads.
  template <class Visit>
  void for_heads(const Visit& visit) const;
  // Calls visit(side, head, seat, offset in the saved seats) for each entry of some seats, on the pool's threads.
  template <class Visit>
  void for_saved(const CacheLayer& layer, int first, int seats, const Visit& visit) const;

  std::vector<CacheShape> shapes_;
  std::vector<CacheLayer> layers_;
  int most_heads_ = 0;
  std::array<PageSet, 2> sets_;  // by whether their layers slide
};

}  // namespace spec
