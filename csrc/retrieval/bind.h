// hotloop._core.retrieval, the quality of rankings.
#pragma once

#include <nanobind/nanobind.h>

namespace hotloop {

void bind_retrieval(nanobind::module_& core);

}  // namespace hotloop
