// The inner loops of a round outside its passes: drawing, drafting and pricing.
#pragma once

#include <nanobind/nanobind.h>

namespace spec {

void bind_host(nanobind::module_& m);

}  // namespace spec
