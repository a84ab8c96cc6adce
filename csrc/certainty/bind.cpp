// Adds the terms of each row, as hotloop.states.row_terms lists them, to the tables of the row's part.
#include "certainty/bind.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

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

  // Not inlined, so that its loops have the registers to themselves.
  template <class Cell>
  [[gnu::noinline]] void add(const int64_t* part, int64_t first, int64_t n, const double* weight) const {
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
    const int32_t counts_hits = !losses;  // a mask: a branch on each hit would often be mispredicted
    for (int64_t r = 0; !has_predictions && r < n; ++r) {
      if (own[r] < 0) continue;
      cells[2 * part[r] + (own[r] & counts_hits)] += amount(r);
      if (kWeighted && losses && amount(r) > 0) cells[2 * part[r] + 1] += Cell(amount(r) * losses[first + r]);
    }
  }
};

// As hotloop.certainty.table.Drawing: each number gives four places of the stream their 16 bits.
uint64_t drawn(uint64_t number) {
  number += 0x9E3779B97F4A7C15;
  number = (number ^ (number >> 30)) * 0xBF58476D1CE4E5B9;
  number = (number ^ (number >> 27)) * 0x94D049BB133111EB;
  return number ^ (number >> 31);
}

using Given = std::vector<std::tuple<nb::handle, nb::handle, nb::handle>>;

// A row's part is slices[its code] * buckets + its 16 bits scaled to the buckets. Without `bits`, they are drawn from
// the place `start` on. It keeps the GIL, and cannot fail once it has begun to add, so a batch is added whole.
void add_terms(nb::handle samples_, nb::handle codes_, nb::handle slices_, nb::handle bits_, nb::handle weight_,
               const Given& given, int64_t buckets, uint64_t seed, uint64_t start) {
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
  uint16_t random[kRowsAtOnce + 8] = {};
  for (int64_t first = 0; first < n; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, n - first);
    for (int64_t r = 0; !bits && buckets > 1 && r < count + 4; r += 4) {
      const uint64_t four = drawn(drawn(seed) + (start + first + r) / 4);
      std::memcpy(random + r, &four, sizeof four);
    }
    const uint16_t* const own = bits ? bits + first : random + start % 4;
    for (int64_t r = 0; r < count; ++r) {
      const int64_t slice = slices[codes ? std::min<uint64_t>(codes[first + r], keys - 1) : 0];
      ++samples[part[r] = slice * buckets + (own[r] * buckets >> 16)];
    }
    for (const Column& column : columns) {
      if (column.table.dtype == DType::f64) column.add<double>(part, first, count, weight);
      else column.add<int32_t>(part, first, count, nullptr);
    }
  }
}

// Marks each key's place, in one read. False if one has no place.
bool mark_keys(nb::handle keys_, nb::handle marks_) {
  const int64_t n = Dense(keys_).rows, places = Dense(marks_).rows;
  const int64_t* const keys = Dense(keys_).as<int64_t>(DType::i64, n);
  uint16_t* const marks = Dense(marks_).as<uint16_t>(DType::u16, places);
  for (int64_t r = 0; r < n; ++r) {
    if (uint64_t(keys[r]) >= uint64_t(places)) return false;
    marks[keys[r]] = 1;
  }
  return true;
}

}  // namespace

void bind_certainty(nb::module_& core) {
  const nb::arg needed;
  const auto optional = nb::arg().none();
  core.def_submodule("certainty")
      .def("mark_keys", mark_keys)
      .def("add_terms", add_terms, needed, optional, needed, optional, optional, needed, needed, needed, needed);
}

}  // namespace hotloop
