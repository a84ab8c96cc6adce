#pragma once

#include <nanobind/nanobind.h>

namespace hotloop {

// Adds hotloop._core.certainty.
void bind_certainty(nanobind::module_& core);

}  // namespace hotloop
