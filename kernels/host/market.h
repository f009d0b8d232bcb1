#pragma once

#include <vector>

namespace spec {

// For each lane, the nodes to verify, likeliest first: see Market.choose in spec/adaptive/market.py.
// `reaches` has each lane's nodes, the root first.
std::vector<std::vector<int>> paying_nodes(const std::vector<std::vector<double>>& reaches, const std::vector<double>& costs,
                                           double rate);

}  // namespace spec
