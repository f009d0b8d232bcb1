// Finds earlier places where the end of a text occurred, at a constant cost for each token.
#pragma once

#include <stddef.h>

#include <array>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

namespace spec {

constexpr int kMostPlaces = 12;
constexpr int kLongestMatch = 32;

using Tokens = std::vector<int64_t>;
// The token that came next at each place, and the length of the match there.
using Followers = std::vector<std::pair<int64_t, int>>;

class SuffixIndex {
 public:
  const Tokens& tokens() const { return tokens_; }
  void extend(const Tokens& tokens);
  void truncate(size_t size);
  // At up to kMostPlaces places where the end of `tail` occurred: the longest keys, latest first.
  Followers followers(const Tokens& tail) const;

 private:
  // The suffixes of one length. Keeping only their hashes saves memory. A collision costs a wrong guess at most.
  struct Level {
    int length;
    std::unordered_map<uint64_t, int> latest;  // where each key last ended
    std::vector<int> earlier;                  // where each position's key ended before that, or -1
  };

  Tokens tokens_;
  // The longer keep a good match from being buried under poor ones.
  std::array<Level, 4> levels_{{{8, {}, {}}, {4, {}, {}}, {2, {}, {}}, {1, {}, {}}}};
};

}  // namespace spec
