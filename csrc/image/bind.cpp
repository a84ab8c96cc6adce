#include "image/bind.h"

#include <cmath>
#include <optional>

#include "engine/isa.h"
#include "engine/subnormals.h"
#include "engine/threads.h"
#include "image/patch.h"
#include "python/import.h"
#include "python/without_gil.h"

namespace nb = nanobind;

namespace hotloop {

namespace baseline { extern const image::ComparePatch compare_patch; }
namespace avx2 { extern const image::ComparePatch compare_patch; }
namespace avx512 { extern const image::ComparePatch compare_patch; }
namespace neon { extern const image::ComparePatch compare_patch; }

namespace {

using namespace image;

constexpr double kSecondsPerPixel = 4e-9;
constexpr int kExtremes = 4;

// The patches of any one channel. They depend on its shape alone, and so the sums do not depend on the threads.
std::vector<Patch> cut_up(int64_t height, int64_t width, int scales, double data_range) {
  std::vector<Patch> patches;
  for (int scale = 0; scale < scales; ++scale) {
    const int64_t rows = halved(height, scale) - kWindow + 1, columns = halved(width, scale) - kWindow + 1;
    for (int64_t top = 0; top < rows; top += kPatchRows) {
      for (int64_t left = 0; left < columns; left += kPatchColumns) {
        patches.push_back({{}, height, width, scale, top, left, int(std::min<int64_t>(kPatchRows, rows - top)),
                           int(std::min<int64_t>(kPatchColumns, columns - left)), data_range, scale == scales - 1});
      }
    }
  }
  return patches;
}

// For each channel of each image: the lowest and highest pixel of each side, and then the mean at each scale.
std::vector<double> compare(const Array (&sides)[2], int scales, double data_range, ComparePatch kernel) {
  const int64_t* shape = sides[0].shape;
  const std::vector<Patch> patches = cut_up(shape[2], shape[3], scales, data_range);
  const int64_t channels = shape[0] * shape[1], each = patches.size(), pixels = channels * shape[2] * shape[3];
  std::vector<PatchSums> sums(channels * each);
  std::optional<WithoutGil> released;
  if (pixels > 1 << 13) released.emplace();
  parallel_for(sums.size(), released ? threads_for(pixels * kSecondsPerPixel) : 1, [&](int64_t task) {
    const KeepSubnormals exact;
    const int64_t image = task / each / shape[1], channel = task / each % shape[1];
    Patch patch = patches[task % each];
    for (int side = 0; side < 2; ++side) {
      const int64_t* strides = sides[side].strides;
      const char* first = sides[side].data + image * strides[0] + channel * strides[1];
      patch.planes[side] = {first, strides[2], strides[3], sides[side].dtype};
    }
    sums[task] = kernel(patch);
  });

  std::vector<double> table(channels * (kExtremes + scales));
  for (int64_t channel = 0; channel < channels; ++channel) {
    double *extremes = &table[channel * (kExtremes + scales)], *means = extremes + kExtremes;
    extremes[0] = extremes[2] = INFINITY, extremes[1] = extremes[3] = -INFINITY;
    for (int64_t i = 0; i < each; ++i) {
      const PatchSums& own = sums[channel * each + i];
      means[patches[i].halvings] += own.similarity;
      for (int side = 0; side < 2; ++side) {
        extremes[2 * side] = std::min(extremes[2 * side], own.low[side]);
        extremes[2 * side + 1] = std::max(extremes[2 * side + 1], own.high[side]);
      }
    }
    for (int scale = 0; scale < scales; ++scale) {
      means[scale] /= double(halved(shape[2], scale) - kWindow + 1) * double(halved(shape[3], scale) - kWindow + 1);
    }
  }
  return table;
}

}  // namespace

void bind_image(nb::module_& core) {
  nb::module_ m = core.def_submodule("image");
  m.def("compare", [](nb::handle preds, nb::handle target, int scales, double data_range, const char* isa) {
    Array sides[2];
    const int64_t* shape = sides[0].shape;
    if (!import_array(preds.ptr(), sides[0]) || !import_array(target.ptr(), sides[1]) || sides[0].ndim != 4 ||
        sides[1].ndim != 4 || !std::equal(shape, shape + 4, sides[1].shape) || scales < 1 || scales > kMostScales ||
        halved(std::min(shape[2], shape[3]), scales - 1) < kWindow) {
      throw nb::value_error("hotloop._core.image got arrays of the wrong shape.");
    }
    const std::vector<double> table = compare(sides, scales, data_range, HOTLOOP_TABLE_FOR(isa, compare_patch));
    return nb::bytes(table.data(), table.size() * sizeof(double));
  });
}

}  // namespace hotloop
