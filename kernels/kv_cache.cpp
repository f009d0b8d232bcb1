#include "kv_cache.h"

#include <algorithm>

#include "cache_entry.h"

namespace spec {

CacheLayer::CacheLayer(const CacheShape& shape, size_t offset) : offset(offset) {
  const auto [count, size, key_bits, value_bits, sliding] = shape;
  slides = sliding;
  require(count > 0 && size > 0 && size <= kLargestHead, "a cache's size is out of range");
  heads = count, head_size = size, padded_size = static_cast<int>(round_up(size, kBlockInputs));
  keys = key_bits ? entry_layout(key_bits, padded_size) : EntryLayout{0, 0};
  values = entry_layout(value_bits, padded_size);
}

template <class Visit>
void CacheLayer::for_entry(Side side, int head, int seat, const Visit& visit) const {
  const int within = seat % kPagePositions, scales = layout(side).scales, bytes = layout(side).code_bytes;
  uint8_t* part = pages[seat / kPagePositions] + head_offset(head) + (side == Side::Value ? keys.bytes * kPagePositions : 0);
  for (int i = 0; i < scales; i++) visit(2 * i, part + 2 * (i * kPagePositions + within), Half{});
  uint8_t* codes = part + 2 * scales * kPagePositions;
  const auto visit_key = [&](auto pair) {
    uint8_t* first = codes + within / kStrip * kStrip * bytes + within % kStrip * sizeof pair;
    for (int at = 0; at < bytes; at += sizeof pair) visit(2 * scales + at, first + at * kStrip, pair);
  };
  const auto visit_value = [&](auto unit) {
    uint8_t* first = codes + (within / 2 * 2 * kStrip + within % 2) * sizeof unit;
    for (int at = 0; at < bytes; at += kStrip * sizeof unit)
      for (size_t i = 0; i < kStrip * sizeof unit; i += sizeof unit) visit(2 * scales + at + i, first + at * kPagePositions + 2 * i, unit);
  };
  if (layout(side).bits == 16) side == Side::Key ? visit_key(uint32_t{}) : visit_value(uint16_t{});
  else side == Side::Key ? visit_key(uint16_t{}) : visit_value(uint8_t{});
}

void CacheLayer::put(Side side, int head, int seat, const uint8_t* entry) const {
  for_entry(side, head, seat, [entry](size_t at, uint8_t* place, auto unit) { std::memcpy(place, entry + at, sizeof unit); });
}

void CacheLayer::get(Side side, int head, int seat, uint8_t* entry) const {
  for_entry(side, head, seat, [entry](size_t at, const uint8_t* place, auto unit) { std::memcpy(entry + at, place, sizeof unit); });
}

void CacheLayer::move(int head, int from, int to) const {
  Entry entry;
  for (const Side side : {Side::Key, Side::Value}) get(side, head, from, entry.bytes), put(side, head, to, entry.bytes);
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

void KvCache::write(int index, int head, int seat, const float* key, const float* value) {
  const CacheLayer& layer = layers_[index];
  Entry entry;
  for (const Side side : {Side::Key, Side::Value}) {
    if (side == Side::Key && layer.latent()) continue;
    entry.encode(device->kernels, layer.layout(side), layer.head_size, side == Side::Key ? key : value);
    layer.put(side, head, seat, entry.bytes);
  }
}

template <class Visit>
void KvCache::for_saved(const CacheLayer& layer, int first, int seats, const Visit& visit) const {
  const int first_page = first / kPagePositions, end = first + seats;
  device->pool.run((end + kPagePositions - 1) / kPagePositions - first_page, [&](int task, int) {
    const int start = (first_page + task) * kPagePositions;
    for (int head = 0; head < layer.heads; head++) {
      for (int seat = std::max(first, start); seat < std::min(end, start + kPagePositions); seat++) {
        const size_t at = (seat - first) * layer.seat_bytes(), key = layer.saved_bytes(Side::Key);
        if (!layer.latent()) visit(Side::Key, head, seat, at + head * key);
        visit(Side::Value, head, seat, at + layer.heads * key + head * layer.saved_bytes(Side::Value));
      }
    }
  });
}

void KvCache::read_layer(int index, int first, int seats, uint8_t* out) {
  std::lock_guard<std::mutex> lock(device->mutex);
  const CacheLayer& own = layer(index);
  require(first >= 0 && int64_t{first} + seats <= capacity(), "the entries are outside the cache");
  reserve(index, first, first + seats);
  for_saved(own, first, seats, [&](Side side, int head, int seat, size_t at) {
    Entry entry;
    own.get(side, head, seat, entry.bytes);
    entry.save(device->kernels, own.layout(side), own.head_size, out + at);
  });
}

void KvCache::write_layer(int index, int first, int seats, const uint8_t* entries) {
  std::lock_guard<std::mutex> lock(device->mutex);
  const CacheLayer& own = layer(index);
  require(first >= 0 && first < 1 << 30, "the entries are outside the cache");
  reserve(index, first, first + seats);
  own_pages_from(first);
  for_saved(own, first, seats, [&](Side side, int head, int seat, size_t at) {
    Entry entry;
    entry.restore(device->kernels, own.layout(side), own.head_size, entries + at);
    own.put(side, head, seat, entry.bytes);
  });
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
    const Side side = layer.latent() ? Side::Value : Side::Key;
    Entry entry;
    float key[kLargestHead];
    for (int seat = first; seat < seats - count; seat++) {
      layer.move(head, seat + count, seat);
      if (!back[index].rope.pairs()) continue;
      layer.get(side, head, seat, entry.bytes);
      entry.decode(layer.layout(side), layer.head_size, key);
      back[index].apply(0, key);
      entry.encode(device->kernels, layer.layout(side), layer.head_size, key);
      layer.put(side, head, seat, entry.bytes);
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
