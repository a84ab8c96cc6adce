// What the SSIM kernel is given and gives back. It takes one patch of one channel, at one scale.
#pragma once

#include "kernels/kernels.h"

namespace hotloop::image {

constexpr int kWindow = 11;
constexpr int kMostScales = 5;
constexpr int kPatchRows = 256, kPatchColumns = 128;  // at most, in windows

struct Plane {
  const char* data;
  int64_t row_stride, column_stride;
  DType dtype;
};

struct Patch {
  Plane planes[2];
  int64_t height, width;  // of the planes
  int halvings;           // the scale. All that follows is counted at that scale.
  int64_t top, left;
  int rows, columns;
  double data_range;
  bool with_luminance;
};

struct PatchSums {
  double similarity;       // the sum over the windows
  double low[2], high[2];  // of each plane's pixels
};

// An odd side repeats its last pixel.
static constexpr int64_t halved(int64_t side, int times) { return (side + (int64_t{1} << times) - 1) >> times; }

using ComparePatch = PatchSums (*)(const Patch&);

}  // namespace hotloop::image
