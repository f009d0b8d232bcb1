#include "bindings.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "calibration.h"
#include "draft_tree.h"
#include "drawing.h"
#include "market.h"
#include "ngram_evidence.h"

namespace nb = nanobind;

template <>
struct nb::detail::type_caster<spec::Ratings> {
  NB_TYPE_CASTER(spec::Ratings, const_name("dict[int, float]"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    if (!isinstance<dict>(source)) return false;
    const auto given = borrow<dict>(source);
    value.clear();
    value.reserve(given.size());
    for (const auto [token, number] : given) {
      spec::Rating rating;
      if (!try_cast(token, rating.token) || !try_cast(number, rating.value)) return false;
      value.push_back(rating);
    }
    return true;
  }

  static handle from_cpp(const spec::Ratings& ratings, rv_policy, cleanup_list*) {
    dict result;
    for (const auto& [token, number] : ratings) result[int_(token)] = number;
    return result.release();
  }
};

void spec::bind_host(nb::module_& m) {
  m.def("settled_draw", settled_draw);
  m.def("draw_chances", draw_chances);
  m.def("offer_to_tree", offer_to_tree);
  m.def("tree_path", tree_path);
  m.def("face_value", face_value);
  m.def("offer_chances", offer_chances);
  m.def("offer_derivatives", offer_derivatives);
  m.def("paying_nodes", paying_nodes);

  m.attr("MOST_PLACES") = kMostPlaces;
  m.attr("LONGEST_MATCH") = kLongestMatch;
  m.attr("RECYCLED_TOKENS") = kRecycledTokens;
  nb::class_<Recalled>(m, "Recalled")
      .def(nb::init<>())
      .def_ro("visits", &Recalled::visits)
      .def_ro("chances", &Recalled::chances)
      .def("visit", &Recalled::visit);
  m.def("ngram_log_odds", ngram_log_odds);
  m.def("ngram_confidences", ngram_confidences);
  nb::class_<SuffixIndex>(m, "SuffixIndex")
      .def(nb::init<>())
      .def("__len__", [](const SuffixIndex& self) { return self.tokens().size(); })
      .def("tokens", &SuffixIndex::tokens)
      .def("copy", [](const SuffixIndex& self) { return self; })
      .def("extend", &SuffixIndex::extend)
      .def("truncate", &SuffixIndex::truncate)
      .def("followers", &SuffixIndex::followers);
}
