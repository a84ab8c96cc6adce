// hotloop._core.image, the structural similarity of images.
#pragma once

#include <nanobind/nanobind.h>

namespace hotloop {

void bind_image(nanobind::module_& core);

}  // namespace hotloop
