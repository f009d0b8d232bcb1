// DraftTree.offer and DraftTree.path, of spec/drafters/draft_tree.py.
// Plug-ins read the tree's lists, so these work on the lists themselves.
#pragma once

#include <nanobind/nanobind.h>

namespace spec {

nanobind::dict offer_to_tree(nanobind::handle tree, nanobind::handle source, int parent, nanobind::dict guesses,
                             nanobind::handle calibrate);
nanobind::list tree_path(nanobind::handle tree, int node);

}  // namespace spec
