#include "market.h"

#include <algorithm>
#include <tuple>

namespace spec {

std::vector<std::vector<int>> paying_nodes(const std::vector<std::vector<double>>& reaches, const std::vector<double>& costs,
                                           double rate) {
  // A parent sorts before its children: it is at least as likely, and has a lower number.
  std::vector<std::tuple<double, int, int>> nodes;  // minus the reach, the node, its lane
  for (size_t lane = 0; lane < reaches.size(); lane++)
    for (size_t node = 1; node < reaches[lane].size(); node++)
      if (reaches[lane][node] >= 0) nodes.emplace_back(-reaches[lane][node], static_cast<int>(node), static_cast<int>(lane));
  double tokens = 0, best_profit = -rate * costs.at(0);
  const size_t most = std::min(nodes.size(), costs.size() - 1);
  std::partial_sort(nodes.begin(), nodes.begin() + most, nodes.end());

  size_t best = 0;
  for (size_t count = 1; count <= most; count++) {
    tokens -= std::get<0>(nodes[count - 1]);
    if (const double profit = tokens - rate * costs[count]; profit > best_profit) best = count, best_profit = profit;
  }
  std::vector<std::vector<int>> chosen(reaches.size());
  for (size_t i = 0; i < best; i++) chosen[std::get<2>(nodes[i])].push_back(std::get<1>(nodes[i]));
  return chosen;
}

}  // namespace spec
