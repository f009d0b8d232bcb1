#include "suffix_index.h"

#include <algorithm>

namespace spec {
namespace {

// Of the `length` tokens up to position `last`, or of as many as there are.
uint64_t key_of(const Tokens& tokens, int last, int length) {
  uint64_t key = 0x9E3779B97F4A7C15u;
  for (int i = std::max(0, last + 1 - length); i <= last; i++) {
    key = (key ^ static_cast<uint64_t>(tokens[i])) * 0xBF58476D1CE4E5B9u;
    key ^= key >> 31;
  }
  return key;
}

}  // namespace

void SuffixIndex::extend(const Tokens& tokens) {
  for (const int64_t token : tokens) {
    const int position = static_cast<int>(tokens_.size());
    tokens_.push_back(token);
    for (auto& [length, latest, earlier] : levels_) {
      int& end = latest.try_emplace(key_of(tokens_, position, length), -1).first->second;
      earlier.push_back(std::exchange(end, position));
    }
  }
}

void SuffixIndex::truncate(size_t size) {
  for (; tokens_.size() > size; tokens_.pop_back())
    for (auto& [length, latest, earlier] : levels_) {
      const uint64_t key = key_of(tokens_, static_cast<int>(tokens_.size()) - 1, length);
      if (earlier.back() < 0) latest.erase(key);
      else latest[key] = earlier.back();
      earlier.pop_back();
    }
}

Followers SuffixIndex::followers(const Tokens& tail) const {
  const int last = static_cast<int>(tokens_.size()) - 1, size = static_cast<int>(tail.size());
  Followers found;
  std::vector<int> places;
  found.reserve(kMostPlaces), places.reserve(kMostPlaces);
  for (const auto& [length, latest, earlier] : levels_) {
    const auto entry = length <= size ? latest.find(key_of(tail, size - 1, length)) : latest.end();
    if (entry == latest.end()) continue;
    for (int end = entry->second; end >= 0 && places.size() < kMostPlaces; end = earlier[end]) {
      if (end == last || std::count(places.begin(), places.end(), end)) continue;
      const int limit = std::min({end + 1, size, kLongestMatch});
      int matched = length;
      while (matched < limit && tokens_[end - matched] == tail[size - 1 - matched]) matched++;
      places.push_back(end);
      found.emplace_back(tokens_[end + 1], matched);
    }
  }
  return found;
}

}  // namespace spec
