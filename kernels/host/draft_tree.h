#pragma once

#include <nanobind/nanobind.h>

namespace spec {

// DraftTree.offer, of spec/drafters/draft_tree.py. Plug-ins read the tree's lists, so it works on those themselves.
nanobind::dict offer_to_tree(nanobind::handle tree, nanobind::handle source, int parent, nanobind::dict guesses,
                             nanobind::handle calibrate);

}  // namespace spec
