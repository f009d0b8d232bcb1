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

CacheLayer::CacheLayer(const CacheShape& shape, size_t offset) : offset(offset) {
  const auto [count, size, key_bits, value_bits, sliding] = shape;
  slides = sliding;
  require(count > 0 && size > 0 && size <= kLargestHead, "a cache's size is out of range");
  heads = count, head_size = size, padded_size = static_cast<int>(round_up(size, kBlockInputs));
  keys = key_bits ? entry_layout(key_bits, head_size) : EntryLayout{0, 0, 0};
  values = entry_layout(value_bits, padded_size);
}

uint8_t* CacheLayer::value_at(int head, int seat) const {
  return pages[seat / kPagePositions] + head_offset(head) + keys.bytes * kPagePositions + seat % kPagePositions * values.bytes;
}

template <class Visit>
void CacheLayer::for_key(int head, int seat, const Visit& visit) const {
  uint8_t* page = pages[seat / kPagePositions] + head_offset(head);
  const int within = seat % kPagePositions, halves = keys.halves, bytes = keys.bytes;
  for (int i = 0; i < halves; i++) visit(2 * i, reinterpret_cast<Half*>(page) + i * kPagePositions + within);
  for (int i = 2 * halves; i < bytes; i++) visit(i, page + i * kPagePositions + within);
}

void CacheLayer::put_key(int head, int seat, const uint8_t* entry) const {
  for_key(head, seat, [entry](int offset, auto* place) { std::memcpy(place, entry + offset, sizeof *place); });
}

void CacheLayer::get_key(int head, int seat, uint8_t* entry) const {
  for_key(head, seat, [entry](int offset, auto* place) { std::memcpy(entry + offset, place, sizeof *place); });
}

void CacheLayer::move(int head, int from, int to) const {
  uint8_t key[2 * kLargestHead];
  get_key(head, from, key);
  put_key(head, to, key);
  std::copy_n(value_at(head, from), values.bytes, value_at(head, to));
}

KvCache::KvCache(std::shared_ptr<Device> device, std::vector<CacheShape> shapes)
    : device(std::move(device)), shapes_(std::move(shapes)) {
  for (const CacheShape& shape : shapes_) {
    PageSet& set = sets_[std::get<bool>(shape)];
    const CacheLayer& added = layers_.emplace_back(shape, set.page_bytes);
    set.page_bytes += added.page_bytes();
    most_heads_ = std::max(most_heads_, added.heads);
  }
}

const CacheLayer& KvCache::layer(int index) const {
  require(index >= 0 && static_cast<size_t>(index) < layers_.size(), "the layer is outside the cache");
  return layers_[index];
}

std::vector<size_t> KvCache::seat_bytes() const {
  std::vector<size_t> sizes;
  for (const CacheLayer& layer : layers_) sizes.push_back(layer.seat_bytes());
  return sizes;
}

template <class Visit>
void KvCache::for_heads(const Visit& visit) const {
  device->pool.run(static_cast<int>(layers_.size()) * most_heads_, [&](int task, int) {
    const int index = task / most_heads_, head = task % most_heads_;
    if (head < layers_[index].heads) visit(index, head);
  });
}

KvCache::Page KvCache::new_page(bool slides, const Buffer<uint8_t>* original) const {
  Page page = std::make_shared<Buffer<uint8_t>>(sets_[slides].page_bytes);
  device->pool.run(static_cast<int>(layers_.size()), [&](int index, int) {
    if (layers_[index].slides != slides) return;
    const size_t offset = layers_[index].offset, size = layers_[index].page_bytes();
    uint8_t* part = page->data() + offset;
    // Kernels compute on unused lanes too, and leftover bits could be slow subnormals.
    original ? std::copy_n(original->data() + offset, size, part) : std::fill_n(part, size, uint8_t{0});
  });
  return page;
}

void KvCache::set_page(bool slides, size_t index, Page page) {
  for (CacheLayer& layer : layers_) {
    if (layer.slides != slides) continue;
    if (layer.pages.size() <= index) layer.pages.resize(index + 1);
    layer.pages[index] = page ? page->data() + layer.offset : nullptr;
  }
  std::vector<Page>& pages = sets_[slides].pages;
  if (pages.size() <= index) pages.resize(index + 1);
  pages[index] = std::move(page);
}

void KvCache::reserve_in(bool slides, int first, int end) {
  const PageSet& set = sets_[slides];
  if (!set.page_bytes) return;
  // Only the sliding set has gaps.
  for (size_t index = slides ? first / kPagePositions : set.pages.size(); index * kPagePositions < static_cast<size_t>(end); index++)
    if (index >= set.pages.size() || !set.pages[index]) set_page(slides, index, new_page(slides, nullptr));
}

void KvCache::reserve(int index, int first, int end) { reserve_in(layer(index).slides, first, end); }

void KvCache::release(int first, int end) {
  std::lock_guard<std::mutex> lock(device->mutex);
  require(first >= 0 && first <= end, "the seats are outside the cache");
  const size_t last = std::min<size_t>(end / kPagePositions, sets_[true].pages.size());
  for (size_t index = round_up(first, kPagePositions) / kPagePositions; index < last; index++)
    if (sets_[true].pages[index]) set_page(true, index, nullptr);
}

void KvCache::own_pages_from(int seat) {
  for (const bool slides : {false, true}) {
    const std::vector<Page>& pages = sets_[slides].pages;
    for (size_t index = seat / kPagePositions; index < pages.size(); index++)
      if (pages[index].use_count() > 1) set_page(slides, index, new_page(slides, pages[index].get()));
  }
}

std::unique_ptr<KvCache> KvCache::fork(int seats) {
  std::lock_guard<std::mutex> lock(device->mutex);
  if (layers_.empty()) seats = 0;
  require(seats >= 0 && seats <= capacity(), "the prefix is outside the cache");
  auto copy = std::make_unique<KvCache>(device, shapes_);
  for (const bool slides : {false, true}) {
    const std::vector<Page>& pages = sets_[slides].pages;
    for (size_t index = 0; index < pages.size() && index * kPagePositions < static_cast<size_t>(seats); index++)
      copy->set_page(slides, index, pages[index]);
  }
  copy->own_pages_from(seats);
  return copy;
}

void KvCache::encode(const EntryLayout& layout, int size, const float* head, uint8_t* entry) const {
  Half* halves = reinterpret_cast<Half*>(entry);
  if (layout.bits == 16) return device->kernels.to_halves(head, size, halves);
  for (int block = 0; block < layout.halves; block++) {
    float padded[kBlockInputs] = {};
    std::copy_n(head + block * kBlockInputs, std::min(kBlockInputs, size - block * kBlockInputs), padded);
    halves[block] = round_block(padded, layout.bits, entry + 2 * layout.halves + block * 4 * layout.bits);
  }
}

void KvCache::decode(const EntryLayout& layout, int size, const uint8_t* entry, float* head) const {
  const Half* halves = reinterpret_cast<const Half*>(entry);
  const uint8_t* codes = entry + 2 * layout.halves;
  for (int i = 0; i < size; i++) {
    const int block = i / kBlockInputs;
    if (layout.bits == 16) head[i] = to_float(halves[i]);
    else if (layout.bits == 8) head[i] = to_float(halves[block]) * static_cast<int8_t>(codes[i]);
    else head[i] = to_float(halves[block]) * ((codes[block * 16 + i % 16] >> (i & 16) / 4 & 15) - 8);
  }
}

void KvCache::write(int index, int head, int seat, const float* key, const float* value, uint8_t* scratch) {
  const CacheLayer& layer = layers_[index];
  if (!layer.latent()) {
    encode(layer.keys, layer.head_size, key, scratch);
    layer.put_key(head, seat, scratch);
  }
  encode(layer.values, layer.head_size, value, layer.value_at(head, seat));
}

void KvCache::read_layer(int index, int first, int seats, uint8_t* out) {
  std::lock_guard<std::mutex> lock(device->mutex);
  const CacheLayer& own = layer(index);
  require(first >= 0 && int64_t{first} + seats <= capacity(), "the entries are outside the cache");
  reserve(index, first, first + seats);
  for (int seat = first; seat < first + seats; seat++) {
    for (int head = 0; head < own.heads; head++, out += own.keys.bytes) own.get_key(head, seat, out);
    for (int head = 0; head < own.heads; head++) out = std::copy_n(own.value_at(head, seat), own.value_bytes(), out);
  }
}

void KvCache::write_layer(int index, int first, int seats, const uint8_t* entries) {
  std::lock_guard<std::mutex> lock(device->mutex);
  const CacheLayer& own = layer(index);
  require(first >= 0 && first < 1 << 30, "the entries are outside the cache");
  reserve(index, first, first + seats);
  own_pages_from(first);
  for (int seat = first; seat < first + seats; seat++) {
    for (int head = 0; head < own.heads; head++, entries += own.keys.bytes) own.put_key(head, seat, entries);
    for (int head = 0; head < own.heads; head++, entries += own.value_bytes())
      std::copy_n(entries, own.value_bytes(), own.value_at(head, seat));
  }
}

void KvCache::drop(int first, int count, int seats, const std::vector<Rope>& ropes) {
  std::lock_guard<std::mutex> lock(device->mutex);
  if (layers_.empty()) return;
  require(first >= 0 && count > 0 && seats <= capacity() && int64_t{first} + count <= seats, "the seats are outside the cache");
  require(ropes.size() == layers_.size(), "each layer needs a rope");
  std::vector<Rotations> back;
  for (Rope rope : ropes) {
    require(rope.fits(layers_[back.size()].head_size), "a rope does not fit its keys");
    rope.magnitude = 1;  // the keys have it already
    back.emplace_back(rope, std::vector<Position>{Position{-count, -count, -count}});
  }
  for (const bool slides : {false, true}) reserve_in(slides, first, seats);
  own_pages_from(first);
  for_heads([&](int index, int head) {
    const CacheLayer& layer = layers_[index];
    const EntryLayout& layout = layer.latent() ? layer.values : layer.keys;
    alignas(Half) uint8_t copy[2 * kLargestHead];
    float key[kLargestHead];
    for (int seat = first; seat < seats - count; seat++) {
      layer.move(head, seat + count, seat);
      if (!back[index].rope.pairs()) continue;
      layer.get_key(head, seat, copy);
      uint8_t* entry = layer.latent() ? layer.value_at(head, seat) : copy;
      decode(layout, layer.head_size, entry, key);
      back[index].apply(0, key);
      encode(layout, layer.head_size, key, entry);
      layer.put_key(head, seat, copy);
    }
  });
}

void KvCache::keep(int first, const std::vector<int>& path) {
  std::lock_guard<std::mutex> lock(device->mutex);
  if (layers_.empty()) return;
  const int length = static_cast<int>(path.size());
  require(first >= 0 && first <= capacity(), "the path starts outside the cache");
  for (int i = 0; i < length; i++)
    require(path[i] > (i ? path[i - 1] : -1) && path[i] < capacity() - first, "the path must rise within the cache");

  if (length > 0 && path.back() != length - 1) {
    for (const bool slides : {false, true}) reserve_in(slides, first, first + path.back() + 1);
    for_heads([&](int index, int head) {
      for (int i = 0; i < length; i++)
        if (path[i] != i) layers_[index].move(head, first + path[i], first + i);
    });
  }
  // One spare page, or each draft that crosses a page's end would allocate it again.
  const size_t needed = (first + length) / kPagePositions + 2;
  for (PageSet& set : sets_)
    if (set.pages.size() > needed) set.pages.resize(needed);
  // After going back to a prefix, the next rows could land in shared pages.
  own_pages_from(first + length);
}

}  // namespace spec
