// SSIM of a patch, in one pass from top to bottom. Compiled once for each instruction set.
//
// It filters s = x + y, d = x - y and their squares, which is one map fewer than x, y, x², y² and xy. A variance is a
// difference of squares, so all is in double, and about the patch's first pixel.
#include "image/patch.h"
#include "kernels/simd.h"

namespace hotloop::HOTLOOP_ISA {

extern const Kernels kernels;

namespace {

using namespace image;

constexpr int L = kLanes<double>;
constexpr int kRim = kWindow - 1;
constexpr int kLine = kPatchColumns + 2 * kSlack;
constexpr int kMaps = 4;
constexpr int kRowsAtOnce = 4;
constexpr int kKeptRows = 16;  // a power of two that holds kRowsAtOnce + kRim

// A Gaussian with a sigma of 1.5, from its edge to its middle.
constexpr double kTaps[] = {0.00102838008447911, 0.007598758135239185, 0.03600077212843083,
                            0.10936068950970002, 0.2130055377112537, 0.26601172486179436};

template <class At>
HOTLOOP_INLINE F64 blurred(At at) {
  F64 sum = kTaps[5] * at(5);
#pragma GCC unroll 5
  for (int i = 0; i < 5; ++i) sum += kTaps[i] * (at(i) + at(kRim - i));
  return sum;
}

// Reads a row at the patch's scale straight from the image, so that no smaller copy of it is ever made.
void read_row(const Patch& patch, const Plane& plane, int64_t row, double* out) {
  const int times = patch.halvings;
  const int64_t left = patch.left << times;
  int n = int(min(int64_t{patch.columns + kRim} << times, patch.width - left));
  const auto load = [&](int64_t from, double* to) {
    const char* first = plane.data + from * plane.row_stride + left * plane.column_stride;
    kernels.load_doubles({first, plane.column_stride, plane.dtype}, n, to);
    // A patch's rows are too short for the CPU to foresee the next.
    const int64_t bytes = min<int64_t>(n * plane.column_stride, 2048);
    for (int64_t at = 0; at < bytes; at += 64) prefetch(first, 2 * plane.row_stride + at);
  };
  if (!times) return load(row, out);

  alignas(64) double sums[kLine << (kMostScales - 1)], line[kLine << (kMostScales - 1)];
  for (int part = 0; part < 1 << times; ++part) {
    int64_t from = row;
    for (int scale = times; scale--;) from = min(2 * from + (part >> scale & 1), halved(patch.height, scale) - 1);
    load(from, part ? line : sums);
    for (int i = 0; part && i < n; ++i) sums[i] += line[i];
  }
  double *wide = sums, *spare = line;
  for (int scale = 1; scale <= times; ++scale) {
    double* __restrict narrow = scale == times ? out : spare;
    wide[n] = wide[n - 1];
    n = (n + 1) / 2;
    for (int i = 0; i < n; ++i) narrow[i] = 0.25 * (wide[2 * i] + wide[2 * i + 1]);
    spare = wide, wide = narrow;
  }
}

class Pass {
 public:
  explicit Pass(const Patch& patch) : patch(patch), scale(1 / patch.data_range) {}

  PatchSums run() {
    int read = 0;
    for (int row = 0; row < patch.rows; row += kRowsAtOnce) {
      const int rows = min(kRowsAtOnce, patch.rows - row);
      for (; read < row + rows + kRim; ++read) blur_along(read);
      if (rows == kRowsAtOnce) blur_down<kRowsAtOnce>(row);
      else for (int i = 0; i < rows; ++i) blur_down<1>(row + i);
    }
    return {sum_of(total), {min_of(low[0]), min_of(low[1])}, {max_of(high[0]), max_of(high[1])}};
  }

 private:
  HOTLOOP_KERNEL void blur_along(int row) {
    alignas(64) double pixels[2][kLine], maps[kMaps][kLine];
    const int n = patch.columns + kRim, columns = patch.columns;
    for (int side = 0; side < 2; ++side) {
      read_row(patch, patch.planes[side], patch.top + row, pixels[side]);
      if (!row) origin[side] = pixels[side][0];
      for (int i = 0; i < 2 * L; i += L) write(pixels[side] + n + i, splat<F64>(origin[side]));
    }
    F64 low_x = low[0], low_y = low[1], high_x = high[0], high_y = high[1];
    const double x0 = origin[0], y0 = origin[1], unit = scale;
    for (int i = 0; i < n + L; i += L) {
      const F64 x = read<F64>(pixels[0] + i), y = read<F64>(pixels[1] + i);
      low_x = min(x, low_x), low_y = min(y, low_y), high_x = max(x, high_x), high_y = max(y, high_y);
      const F64 s = ((x - x0) + (y - y0)) * unit, d = ((x - x0) - (y - y0)) * unit;
      write(maps[0] + i, s), write(maps[1] + i, d), write(maps[2] + i, s * s), write(maps[3] + i, d * d);
    }
    low[0] = low_x, low[1] = low_y, high[0] = high_x, high[1] = high_y;
    for (int map = 0; map < kMaps; ++map) {
      // Neighbouring vectors share most of their taps, and an unaligned load takes longer than its arithmetic.
      F64 window[kWindow];
#pragma GCC unroll 16
      for (int tap = L; tap < kWindow; ++tap) window[tap] = read<F64>(maps[map] + tap - L);
#pragma GCC unroll 3
      for (int i = 0; i < columns; i += L) {
#pragma GCC unroll 16
        for (int tap = 0; tap < kWindow; ++tap) {
          window[tap] = tap + L < kWindow ? window[tap + L] : read<F64>(maps[map] + i + tap);
        }
        kept[row % kKeptRows][i / L][map] = blurred([&](int tap) { return window[tap]; });
      }
    }
  }

  template <int Rows>
  HOTLOOP_KERNEL void blur_down(int row) {
    constexpr double c1 = 2 * 0.01 * 0.01, c2 = 2 * 0.03 * 0.03;  // twice Wang's, as are the moments of s and d
    const double s0 = (origin[0] + origin[1]) * scale, d0 = (origin[0] - origin[1]) * scale;
    const F64* lines[Rows + kRim];
    for (int i = 0; i < Rows + kRim; ++i) lines[i] = kept[(row + i) % kKeptRows][0];
    for (int column = 0; column < patch.columns; column += L) {
      F64 means[Rows][kMaps], sum{};
      for (int map = 0; map < kMaps; ++map) {
        F64 down[Rows + kRim];
#pragma GCC unroll 16
        for (int i = 0; i < Rows + kRim; ++i) down[i] = lines[i][column / L * kMaps + map];
#pragma GCC unroll 4
        for (int i = 0; i < Rows; ++i) means[i][map] = blurred([&](int tap) { return down[i + tap]; });
      }
      for (const F64* mean : means) {
        const F64 of_s = mean[2] - mean[0] * mean[0] + c2, of_d = mean[3] - mean[1] * mean[1];
        F64 above = of_s - of_d, below = of_s + of_d;
        if (patch.with_luminance) {
          const F64 s = mean[0] + s0, d = mean[1] + d0, bright = s * s + c1;
          above *= bright - d * d, below *= bright + d * d;
        }
        sum += above / below;
      }
      total += lane_numbers<F64>() < double(patch.columns - column) ? sum : F64{};
    }
  }

  const Patch& patch;
  const double scale;
  double origin[2] = {};
  F64 total{};
  F64 low[2] = {splat<F64>(kInfinity), splat<F64>(kInfinity)}, high[2] = {-low[0], -low[0]};
  // The last rows, blurred along. The spare vectors keep the rows out of each other's cache sets.
  F64 kept[kKeptRows][kPatchColumns / L + 2][kMaps];
};

}  // namespace

extern const ComparePatch compare_patch = [](const Patch& patch) { return Pass(patch).run(); };

}  // namespace hotloop::HOTLOOP_ISA
