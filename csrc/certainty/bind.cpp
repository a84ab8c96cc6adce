// Adds the terms of each row, as hotloop.states.row_terms lists them, to the tables of the row's part.
#include "certainty/bind.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/import.h"

namespace nb = nanobind;

namespace hotloop {
namespace {

constexpr int64_t kRowsAtOnce = 1024;

void require(bool holds) {
  if (!holds) throw nb::value_error("hotloop._core.certainty got arrays of the wrong dtype, shape or layout.");
}

// An array without gaps, or None.
struct Dense {
  char* data = nullptr;
  DType dtype = DType::f64;
  int64_t rows = 0, width = 1;  // the length of its first axis, and the values along the others

  explicit Dense(nb::handle object) {
    if (object.is_none()) return;
    Array array;
    require(import_array(object.ptr(), array) && array.ndim >= 1);
    data = const_cast<char*>(array.data), dtype = array.dtype, rows = array.shape[0];
    const int64_t item = dtype == DType::u16 ? 2 : dtype == DType::i32 ? 4 : 8;
    for (int axis = array.ndim - 1; axis >= 0; --axis) {
      require(array.shape[axis] == 1 || array.strides[axis] == width * item);
      if (axis) width *= array.shape[axis];
    }
    require(reinterpret_cast<uintptr_t>(data) % item == 0);
  }

  template <class T>
  T* as(DType wanted, int64_t wanted_rows) const {
    require(!data || (dtype == wanted && rows == wanted_rows));
    return reinterpret_cast<T*>(data);
  }
};

// One statistic's terms, and its table. hotloop.certainty.terms says what the cells are.
struct Column {
  const int32_t* labels;
  const double* losses;
  bool has_predictions;
  Dense table;

  template <class Cell>
  void add(const int64_t* part, int64_t first, int64_t n, const double* weight) const {
    constexpr bool kWeighted = std::is_same_v<Cell, double>;
    constexpr int kKinds = kWeighted ? 4 : 3;
    Cell* const cells = reinterpret_cast<Cell*>(table.data);
    const int64_t width = table.width;
    const uint32_t classes = uint32_t(width / kKinds);
    const int32_t* const own = labels + (has_predictions ? 2 : 1) * first;
    const auto amount = [&](int64_t r) { return kWeighted && weight ? Cell(weight[first + r]) : Cell(1); };
    for (int64_t r = 0; has_predictions && r < n; ++r) {
      const uint32_t label = own[2 * r], predicted = own[2 * r + 1];
      if (label >= classes) continue;
      Cell* const row = cells + part[r] * width;
      const bool misses = label != predicted;
      row[label * kKinds + misses] += amount(r);
      if (kWeighted) row[label * kKinds + kKinds - 1] = 1;
      if (predicted >= classes) continue;
      row[predicted * kKinds + 2] += amount(r) * misses;
      if (kWeighted) row[predicted * kKinds + kKinds - 1] = 1;
    }
    for (int64_t r = 0; !has_predictions && r < n; ++r) {
      if (own[r] < 0) continue;
      cells[2 * part[r] + (!losses && own[r])] += amount(r);
      if (losses && amount(r) > 0) cells[2 * part[r] + 1] += Cell(amount(r) * losses[first + r]);
    }
  }
};

using Given = std::vector<std::tuple<nb::handle, nb::handle, nb::handle>>;

// A row's part is slices[its code] * buckets + its 16 random bits scaled to the buckets. It keeps the GIL, and cannot
// fail once it has begun to add, so a batch is added whole.
void add_terms(nb::handle samples_, nb::handle codes_, nb::handle slices_, nb::handle bits_, int64_t buckets,
               nb::handle weight_, const Given& given) {
  require(!given.empty() && buckets >= 1 && buckets <= 1 << 16);
  const int64_t n = Dense(std::get<0>(given[0])).rows, parts = Dense(samples_).rows, keys = Dense(slices_).rows;
  int64_t* const samples = Dense(samples_).as<int64_t>(DType::i64, parts);
  const int64_t* const codes = Dense(codes_).as<int64_t>(DType::i64, n);
  const int64_t* const slices = Dense(slices_).as<int64_t>(DType::i64, keys);
  const uint16_t* const bits = Dense(bits_).as<uint16_t>(DType::u16, n);
  const double* const weight = Dense(weight_).as<double>(DType::f64, n);
  require(keys > 0 && std::all_of(slices, slices + keys, [&](int64_t s) { return s >= 0 && s < parts / buckets; }));
  std::vector<Column> columns;
  for (const auto& [labels_, losses_, table_] : given) {
    const Dense labels(labels_), losses(losses_), table(table_);
    require(labels.data && labels.width <= 2 && table.rows == parts && (labels.width == 2 || table.width == 2));
    require(table.dtype == (weight || losses.data ? DType::f64 : DType::i32));
    columns.push_back({labels.as<int32_t>(DType::i32, n), losses.as<double>(DType::f64, n), labels.width == 2, table});
  }
  int64_t part[kRowsAtOnce];
  for (int64_t first = 0; first < n; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, n - first);
    for (int64_t r = 0; r < count; ++r) {
      const int64_t slice = slices[codes ? std::min<uint64_t>(codes[first + r], keys - 1) : 0];
      ++samples[part[r] = slice * buckets + (bits ? bits[first + r] * buckets >> 16 : 0)];
    }
    for (const Column& column : columns) {
      if (column.table.dtype == DType::f64) column.add<double>(part, first, count, weight);
      else column.add<int32_t>(part, first, count, nullptr);
    }
  }
}

}  // namespace

void bind_certainty(nb::module_& core) {
  const auto optional = [] { return nb::arg().none(); };
  core.def_submodule("certainty")
      .def("add_terms", add_terms, nb::arg(), optional(), nb::arg(), optional(), nb::arg(), optional(), nb::arg());
}

}  // namespace hotloop
