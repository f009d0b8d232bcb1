#include "kv_cache.h"

#include <algorithm>

namespace spec {

KvCache::KvCache(std::shared_ptr<Device> device, int layers, int heads, int head_size)
    : device(std::move(device)), layers(layers), heads(heads), head_size(head_size),
      padded_size(static_cast<int>(round_up(head_size, 32))) {
  require(layers > 0 && heads > 0 && head_size > 0, "a cache's size is out of range");
  pages_.resize(layers);
}

void KvCache::reserve(int slots) {
  const size_t page_size = head_offset(heads);
  while (storage_.size() * kPagePositions < static_cast<size_t>(slots)) {
    Buffer<Half> page(page_size * layers);
    // Kernels compute on unused lanes too, and leftover bits could be slow subnormals.
    device->pool.run(layers, [&](int layer, int) { std::fill_n(page.data() + layer * page_size, page_size, Half{0}); });
    for (int layer = 0; layer < layers; layer++) {
      pages_[layer].resize(storage_.size() + 1);
      pages_[layer].back() = page.data() + layer * page_size;
    }
    storage_.push_back(std::move(page));
  }
}

Half* KvCache::key_at(int layer, int head, int slot) const {
  return pages_[layer][slot / kPagePositions] + head_offset(head) + slot % kPagePositions;
}

Half* KvCache::value_at(int layer, int head, int slot) const {
  return pages_[layer][slot / kPagePositions] + head_offset(head) + head_size * kPagePositions +
         slot % kPagePositions * padded_size;
}

void KvCache::write(int layer, int head, int slot, const Half* key, const Half* value) {
  Half* keys = key_at(layer, head, slot);
  for (int i = 0; i < head_size; i++) keys[i * kPagePositions] = key[i];
  std::copy_n(value, head_size, value_at(layer, head, slot));
}

void KvCache::keep(int first, const std::vector<int>& path) {
  std::lock_guard<std::mutex> lock(device->mutex);
  const int length = static_cast<int>(path.size());
  const int64_t capacity = static_cast<int64_t>(storage_.size()) * kPagePositions;
  require(first >= 0 && first <= capacity, "the path starts outside the cache");
  for (int i = 0; i < length; i++)
    require(path[i] > (i ? path[i - 1] : -1) && path[i] < capacity - first, "the path must rise within the cache");

  if (length > 0 && path.back() != length - 1) {
    device->pool.run(layers * heads, [&](int task, int) {
      const int layer = task / heads, head = task % heads;
      for (int i = 0; i < length; i++) {
        if (path[i] == i) continue;
        const Half* from = key_at(layer, head, first + path[i]);
        Half* to = key_at(layer, head, first + i);
        for (int d = 0; d < head_size; d++) to[d * kPagePositions] = from[d * kPagePositions];
        std::copy_n(value_at(layer, head, first + path[i]), head_size, value_at(layer, head, first + i));
      }
    });
  }
  // One spare page, or each draft that crosses a page's end would allocate it again.
  const size_t needed = (first + length) / kPagePositions + 2;
  if (storage_.size() > needed) storage_.resize(needed);
}

}  // namespace spec
