#include "kv_cache.h"

#include <algorithm>
#include <cmath>

namespace spec {

namespace {

constexpr int kLargestHead = 4096;

EntryLayout entry_layout(int bits, int size) {
  require(bits == 16 || bits == 8 || bits == 4, "a cache holds 16, 8 or 4 bits");
  const int blocks = (size + kBlockInputs - 1) / kBlockInputs;
  return bits == 16 ? EntryLayout{bits, size, 0} : EntryLayout{bits, blocks, blocks * 4 * bits};
}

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

KvCache::KvCache(std::shared_ptr<Device> device, int layers, int heads, int head_size, int key_bits, int value_bits)
    : device(std::move(device)), layers(layers), heads(heads), head_size(head_size),
      padded_size(static_cast<int>(round_up(head_size, kBlockInputs))),
      keys(key_bits ? entry_layout(key_bits, head_size) : EntryLayout{0, 0, 0}),
      values(entry_layout(value_bits, padded_size)) {
  require(layers >= 0 && heads > 0 && head_size > 0 && head_size <= kLargestHead, "a cache's size is out of range");
  pages_.resize(layers);
}

KvCache::Page KvCache::new_page(const Buffer<uint8_t>* original) const {
  const size_t size = head_offset(heads);
  Page page = std::make_shared<Buffer<uint8_t>>(size * layers);
  device->pool.run(layers, [&](int layer, int) {
    uint8_t* part = page->data() + layer * size;
    // Kernels compute on unused lanes too, and leftover bits could be slow subnormals.
    original ? std::copy_n(original->data() + layer * size, size, part) : std::fill_n(part, size, uint8_t{0});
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
  if (layers == 0) slots = 0;
  require(slots >= 0 && slots <= capacity(), "the prefix is outside the cache");
  auto copy = std::make_unique<KvCache>(device, layers, heads, head_size, keys.bits, values.bits);
  for (size_t index = 0; index * kPagePositions < static_cast<size_t>(slots); index++) copy->set_page(index, storage_[index]);
  copy->own_pages_from(slots);
  return copy;
}

uint8_t* KvCache::value_at(int layer, int head, int slot) const {
  return pages_[layer][slot / kPagePositions] + head_offset(head) + keys.bytes * kPagePositions +
         slot % kPagePositions * values.bytes;
}

template <class Visit>
void KvCache::for_key(int layer, int head, int slot, const Visit& visit) const {
  uint8_t* page = pages_[layer][slot / kPagePositions] + head_offset(head);
  const int within = slot % kPagePositions, halves = keys.halves, bytes = keys.bytes;
  for (int i = 0; i < halves; i++) visit(2 * i, reinterpret_cast<Half*>(page) + i * kPagePositions + within);
  for (int i = 2 * halves; i < bytes; i++) visit(i, page + i * kPagePositions + within);
}

void KvCache::put_key(int layer, int head, int slot, const uint8_t* entry) {
  for_key(layer, head, slot, [entry](int offset, auto* place) { std::memcpy(place, entry + offset, sizeof *place); });
}

void KvCache::get_key(int layer, int head, int slot, uint8_t* entry) const {
  for_key(layer, head, slot, [entry](int offset, auto* place) { std::memcpy(entry + offset, place, sizeof *place); });
}

void KvCache::encode(const EntryLayout& layout, const float* head, uint8_t* entry) const {
  Half* halves = reinterpret_cast<Half*>(entry);
  if (layout.bits == 16) return device->kernels.to_halves(head, head_size, halves);
  for (int block = 0; block < layout.halves; block++) {
    float padded[kBlockInputs] = {};
    std::copy_n(head + block * kBlockInputs, std::min(kBlockInputs, head_size - block * kBlockInputs), padded);
    halves[block] = round_block(padded, layout.bits, entry + 2 * layout.halves + block * 4 * layout.bits);
  }
}

void KvCache::decode(const EntryLayout& layout, const uint8_t* entry, float* head) const {
  const Half* halves = reinterpret_cast<const Half*>(entry);
  const uint8_t* codes = entry + 2 * layout.halves;
  for (int i = 0; i < head_size; i++) {
    const int block = i / kBlockInputs;
    if (layout.bits == 16) head[i] = to_float(halves[i]);
    else if (layout.bits == 8) head[i] = to_float(halves[block]) * static_cast<int8_t>(codes[i]);
    else head[i] = to_float(halves[block]) * ((codes[block * 16 + i % 16] >> (i & 16) / 4 & 15) - 8);
  }
}

void KvCache::write(int layer, int head, int slot, const float* key, const float* value, uint8_t* scratch) {
  if (!latent()) {
    encode(keys, key, scratch);
    put_key(layer, head, slot, scratch);
  }
  encode(values, value, value_at(layer, head, slot));
}

void KvCache::read_layer(int layer, int slots, uint8_t* out) const {
  std::lock_guard<std::mutex> lock(device->mutex);
  require(layer >= 0 && layer < layers && slots <= capacity(), "the entries are outside the cache");
  for (int slot = 0; slot < slots; slot++) {
    for (int head = 0; head < heads; head++, out += keys.bytes) get_key(layer, head, slot, out);
    for (int head = 0; head < heads; head++) out = std::copy_n(value_at(layer, head, slot), value_bytes(), out);
  }
}

void KvCache::write_layer(int layer, int slots, const uint8_t* entries) {
  std::lock_guard<std::mutex> lock(device->mutex);
  require(layer >= 0 && layer < layers, "the layer is outside the cache");
  reserve(slots);
  own_pages_from(0);
  for (int slot = 0; slot < slots; slot++) {
    for (int head = 0; head < heads; head++, entries += keys.bytes) put_key(layer, head, slot, entries);
    for (int head = 0; head < heads; head++, entries += value_bytes())
      std::copy_n(entries, value_bytes(), value_at(layer, head, slot));
  }
}

void KvCache::drop(int first, int count, int slots, const Rotation& rotation, int channel, bool adjacent_pairs) {
  std::lock_guard<std::mutex> lock(device->mutex);
  require(first >= 0 && count > 0 && slots <= capacity() && int64_t{first} + count <= slots, "the slots are outside the cache");
  require(channel >= 0 && channel <= head_size - 2 * rotation.pairs, "the rotation does not fit the keys");
  own_pages_from(first);
  device->pool.run(layers * heads, [&](int task, int) {
    const int layer = task / heads, head = task % heads;
    const EntryLayout& layout = latent() ? values : keys;
    alignas(Half) uint8_t copy[2 * kLargestHead];
    float key[kLargestHead];
    for (int slot = first; slot < slots - count; slot++) {
      std::copy_n(value_at(layer, head, slot + count), values.bytes, value_at(layer, head, slot));
      get_key(layer, head, slot + count, copy);
      uint8_t* entry = latent() ? value_at(layer, head, slot) : copy;
      decode(layout, entry, key);
      rotation.apply(key + channel, adjacent_pairs);
      encode(layout, key, entry);
      put_key(layer, head, slot, copy);
    }
  });
}

void KvCache::keep(int first, const std::vector<int>& path) {
  std::lock_guard<std::mutex> lock(device->mutex);
  if (layers == 0) return;
  const int length = static_cast<int>(path.size());
  require(first >= 0 && first <= capacity(), "the path starts outside the cache");
  for (int i = 0; i < length; i++)
    require(path[i] > (i ? path[i - 1] : -1) && path[i] < capacity() - first, "the path must rise within the cache");

  if (length > 0 && path.back() != length - 1) {
    device->pool.run(layers * heads, [&](int task, int) {
      const int layer = task / heads, head = task % heads;
      for (int i = 0; i < length; i++) {
        if (path[i] == i) continue;
        uint8_t key[2 * kLargestHead];
        get_key(layer, head, first + path[i], key);
        put_key(layer, head, first + i, key);
        std::copy_n(value_at(layer, head, first + path[i]), values.bytes, value_at(layer, head, first + i));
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
