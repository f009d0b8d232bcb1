#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace spec {

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

// Uninitialised storage that starts on a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t count) { reserve(count); }

  // Growing discards the contents.
  T* reserve(size_t count) {
    if (count > capacity_ || !storage_) {
      storage_.reset(new uint8_t[count * sizeof(T) + kLine]);
      capacity_ = count;
    }
    return data();
  }
  T* data() const { return reinterpret_cast<T*>(round_up(reinterpret_cast<uintptr_t>(storage_.get()), kLine)); }

 private:
  static constexpr size_t kLine = 64;
  std::unique_ptr<uint8_t[]> storage_;
  size_t capacity_ = 0;
};

// Activations: float32 [count][width].
struct Rows {
  Rows(int count, int width) : count(count), width(width), values(static_cast<size_t>(count) * width) {}
  float* row(int index) const { return values.data() + static_cast<size_t>(index) * width; }

  int count, width;
  Buffer<float> values;
};

// Uninitialised, and in huge pages if it is large.
std::shared_ptr<uint8_t> allocate_alone(size_t bytes);

// Hints about pages of a mapped file: that they will be read soon, or that others are worth more.
void ask_for_pages(const uint8_t* start, size_t bytes);
void demote_pages(const uint8_t* start, size_t bytes);

// Whole huge pages that hold some allocations and nothing else, so that a GPU's driver can pin them.
struct Region {
  uint8_t* start = nullptr;
  size_t bytes = 0;
};

// Empty if the allocation is in none.
Region region_of(const std::shared_ptr<uint8_t>& allocation);

// Places weights back to back in large regions, so that small matrices get huge pages too.
// A region is freed with the last allocation in it.
class WeightArena {
 public:
  // With several `nodes`, each holds a slice of every allocation, which a huge page must not span.
  explicit WeightArena(int nodes = 1) : nodes_(nodes) {}
  std::shared_ptr<uint8_t> allocate(size_t bytes);

 private:
  int nodes_;
  std::weak_ptr<uint8_t> region_;
  size_t used_ = 0;
};

}  // namespace spec
