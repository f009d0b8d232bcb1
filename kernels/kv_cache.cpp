#include "kv_cache.h"

#include <algorithm>

namespace spec {

KvCache::KvCache(std::shared_ptr<Device> device, int layers, int heads, int head_size)
    : device(std::move(device)), layers(layers), heads(heads), head_size(head_size),
      padded_size(static_cast<int>(round_up(head_size, 32))) {
  require(layers > 0 && heads > 0 && head_size > 0, "a cache's size is out of range");
  pages_.resize(layers);
}

KvCache::Page KvCache::new_page(const Buffer<Half>* original) const {
  const size_t size = head_offset(heads);
  Page page = std::make_shared<Buffer<Half>>(size * layers);
  device->pool.run(layers, [&](int layer, int) {
    Half* part = page->data() + layer * size;
    // Kernels compute on unused lanes too, and leftover bits could be slow subnormals.
    original ? std::copy_n(original->data() + layer * size, size, part) : std::fill_n(part, size, Half{0});
  });
  return page;
}

void KvCache::set_page(size_t index, Page page) {
  for (int layer = 0; layer < layers; layer++) {
    if (pages_[layer].size() <= index) pages_[layer].resize(index + 1);
    pages_[layer][index] = page->data() + layer * head_offset(heads);
  }
  if (storage_.size() <= index) storage_.resize(index + 1);
  storage_[index] = std::move(page);
}

void KvCache::reserve(int slots) {
  while (capacity() < slots) set_page(storage_.size(), new_page(nullptr));
}

void KvCache::own_pages_from(int slot) {
  for (size_t index = slot / kPagePositions; index < storage_.size(); index++)
    if (storage_[index].use_count() > 1) set_page(index, new_page(storage_[index].get()));
}

std::unique_ptr<KvCache> KvCache::fork(int slots) {
  std::lock_guard<std::mutex> lock(device->mutex);
  require(slots >= 0 && slots <= capacity(), "the prefix is outside the cache");
  auto copy = std::make_unique<KvCache>(device, layers, heads, head_size);
  for (size_t index = 0; index * kPagePositions < static_cast<size_t>(slots); index++) copy->set_page(index, storage_[index]);
  copy->own_pages_from(slots);
  return copy;
}

void KvCache::read_layer(int layer, int slots, Half* out) const {
  std::lock_guard<std::mutex> lock(device->mutex);
  require(layer >= 0 && layer < layers && slots <= capacity(), "the entries are outside the cache");
  for (int slot = 0; slot < slots; slot++, out += 2 * heads * head_size)
    for (int head = 0; head < heads; head++) {
      const Half* keys = key_at(layer, head, slot);
      for (int i = 0; i < head_size; i++) out[head * head_size + i] = keys[i * kPagePositions];
      std::copy_n(value_at(layer, head, slot), head_size, out + (heads + head) * head_size);
    }
}

void KvCache::write_layer(int layer, int slots, const Half* entries) {
  std::lock_guard<std::mutex> lock(device->mutex);
  require(layer >= 0 && layer < layers, "the layer is outside the cache");
  reserve(slots);
  own_pages_from(0);
  for (int slot = 0; slot < slots; slot++, entries += 2 * heads * head_size)
    for (int head = 0; head < heads; head++)
      write(layer, head, slot, entries + head * head_size, entries + (heads + head) * head_size);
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
  require(first >= 0 && first <= capacity(), "the path starts outside the cache");
  for (int i = 0; i < length; i++)
    require(path[i] > (i ? path[i - 1] : -1) && path[i] < capacity() - first, "the path must rise within the cache");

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
  // After going back to a prefix, the next rows could land in shared pages.
  own_pages_from(first + length);
}

}  // namespace spec
