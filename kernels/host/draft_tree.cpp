#include "draft_tree.h"

#include <algorithm>
#include <vector>

namespace nb = nanobind;

namespace spec {
namespace {

// Plug-ins can reach a tree, so every index and type is checked.
class Column {
 public:
  Column(nb::handle tree, nb::handle name) : list_(nb::cast<nb::list>(tree.attr(name))) {}

  template <class T>
  T at(size_t node) const { return nb::cast<T>(list_[checked(node)]); }
  void set(size_t node, double value) { list_[checked(node)] = value; }
  void append(nb::handle value) { list_.append(value); }
  size_t size() const { return list_.size(); }

 private:
  size_t checked(size_t node) const {
    if (node >= size()) throw nb::index_error("the tree has no such node");
    return node;
  }

  nb::list list_;
};

// Python finds an attribute quickly only by an interned name.
nb::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

struct Names {
  nb::handle tokens = interned("tokens"), parents = interned("parents"), depths = interned("depths"),
             sources = interned("sources"), chances = interned("chances"), reach = interned("reach"),
             children = interned("children"), offers = interned("offers"), width = interned("width"),
             max_depth = interned("max_depth");
};

const Names& attribute_names() {
  static const Names names;
  return names;
}

// The surest `width` guesses, and any others that are among the `children`, surest first.
nb::dict kept_guesses(const nb::dict& guesses, double width, const nb::dict& children) {
  std::vector<std::pair<double, nb::handle>> ranked;
  ranked.reserve(guesses.size());
  // The comparison also drops NaN.
  for (const auto [token, value] : guesses)
    if (const double confidence = nb::cast<double>(value); confidence >= 0) ranked.emplace_back(confidence, token);
  std::stable_sort(ranked.begin(), ranked.end(), [](const auto& a, const auto& b) { return a.first > b.first; });
  nb::dict kept;
  for (size_t rank = 0; rank < ranked.size(); rank++) {
    const auto [confidence, token] = ranked[rank];
    if (rank < width || (children.size() && children.contains(token))) kept[token] = std::min(confidence, 1.0);
  }
  return kept;
}

void update_reach(Column& reach, const Column& chances, const Column& children, size_t parent) {
  const double reached = reach.at<double>(parent);
  for (const auto [token, child] : children.at<nb::dict>(parent)) {
    const size_t node = nb::cast<size_t>(child);
    if (node <= parent) throw nb::value_error("a node of the tree comes before its parent");
    reach.set(node, reached * chances.at<double>(node));
    if (children.at<nb::dict>(node).size()) update_reach(reach, chances, children, node);
  }
}

}  // namespace

nb::dict offer_to_tree(nb::handle tree, nb::handle source, int parent, nb::dict guesses, nb::handle calibrate) {
  const Names& names = attribute_names();
  Column depths(tree, names.depths), children(tree, names.children);
  const int depth = depths.at<int>(parent);
  if (depth >= nb::cast<double>(tree.attr(names.max_depth))) return {};
  nb::dict siblings = children.at<nb::dict>(parent);
  const nb::dict kept = kept_guesses(guesses, nb::cast<double>(tree.attr(names.width)), siblings);
  if (!kept.size()) return {};

  Column tokens(tree, names.tokens), parents(tree, names.parents), sources(tree, names.sources);
  Column chances(tree, names.chances), reach(tree, names.reach), offers(tree, names.offers);
  nb::dict offered = offers.at<nb::dict>(parent);
  if (offered.contains(source)) nb::cast<nb::dict>(offered[source]).update(kept);
  else offered[source] = kept;
  const auto calibrated = nb::cast<nb::dict>(calibrate(offered));
  for (const auto [token, chance] : calibrated) {
    if (siblings.contains(token)) {
      chances.set(nb::cast<size_t>(siblings[token]), nb::cast<double>(chance));
      continue;
    }
    siblings[token] = tokens.size();
    tokens.append(token), parents.append(nb::int_(parent)), depths.append(nb::int_(depth + 1)), sources.append(source);
    chances.append(chance), reach.append(chance), children.append(nb::dict()), offers.append(nb::dict());
  }
  update_reach(reach, chances, children, parent);

  nb::dict nodes;
  for (const auto [token, confidence] : kept) nodes[token] = siblings[token];
  return nodes;
}

nb::list tree_path(nb::handle tree, int node) {
  const Column tokens(tree, attribute_names().tokens), parents(tree, attribute_names().parents);
  nb::list path;
  for (; node != 0 && path.size() < tokens.size(); node = parents.at<int>(node)) path.append(tokens.at<nb::object>(node));
  path.reverse();
  return path;
}

}  // namespace spec
