#include "optim/bind.h"

#include <cfloat>
#include <cstring>
#include <optional>

#include "engine/isa.h"
#include "optim/gradients.h"
#include "optim/step.h"
#include "python/import.h"
#include "python/without_gil.h"

namespace nb = nanobind;

namespace hotloop {

namespace baseline { extern const optim::Rules rules; }
namespace avx2 { extern const optim::Rules rules; }
namespace avx512 { extern const optim::Rules rules; }
namespace neon { extern const optim::Rules rules; }

namespace optim {
namespace {

const Rules& rules_named(const char* isa) { return HOTLOOP_TABLE_FOR(isa, rules); }

Options read_options(bool adam, nb::handle from) {
  const auto number = [&](int i) { return nb::cast<double>(from[i]); };
  const auto flag = [&](int i) { return number(i) != 0; };
  if (adam) return Adam{number(0), number(1), number(2), number(3), number(4), flag(5), flag(6), flag(7)};
  return Sgd{number(0), number(1), number(2), number(3), flag(4), flag(5)};
}

// Kept for the life of the process.
struct Names {
  static PyObject* intern(const char* text) { return PyUnicode_InternFromString(text); }
  PyObject *grad = intern("grad"), *step = intern("step"), *momentum = intern("momentum_buffer");
  PyObject* moments[3] = {intern("exp_avg"), intern("exp_avg_sq"), intern("max_exp_avg_sq")};
};

// Reads every tensor anew at each step: any of them may have been replaced, or given other memory, since the last.
class Reader {
 public:
  Reader(nb::dict states, size_t params) : states(std::move(states)) {
    written.reserve(params * kOperands), only_read.reserve(params);
  }

  // False for a parameter without a gradient.
  bool read(nb::handle param, const Options& options, Operands& out) {
    static const Names names;
    const nb::object grad = nb::getattr(param, names.grad);
    if (grad.is_none()) return false;
    out.count = 0;
    take(param, out.arrays[out.count++], written);
    take(grad, out.arrays[out.count++], only_read);
    if (const Adam* adam = std::get_if<Adam>(&options)) {
      const nb::object state = state_of(param);
      for (int i = 0; i < 2 + adam->amsgrad; ++i) take(item(state, names.moments[i]), out.arrays[out.count++], written);
      take(item(state, names.step), out.steps, written);
    } else if (std::get_if<Sgd>(&options)->momentum != 0) {
      take(item(state_of(param), names.momentum), out.arrays[out.count++], written);
    }
    return true;
  }

  nb::object written_tensors() const {
    nb::object all = nb::steal(PyTuple_New(written.size()));
    if (!all) throw nb::python_error();
    for (size_t i = 0; i < written.size(); ++i) PyTuple_SetItem(all.ptr(), i, written[i].inc_ref().ptr());
    return all;
  }

 private:
  // The holder keeps the tensor alive while the GIL is released.
  static void take(nb::handle tensor, Array& out, std::vector<nb::object>& holder) {
    if (tensor && import_array(tensor.ptr(), out)) holder.push_back(nb::borrow(tensor));
    else out.ndim = -1;
  }

  static nb::object item(nb::handle dict, nb::handle key) {
    PyObject* value = dict && PyDict_Check(dict.ptr()) ? PyDict_GetItemWithError(dict.ptr(), key.ptr()) : nullptr;
    if (!value && PyErr_Occurred()) throw nb::python_error();
    return nb::borrow(value);
  }

  // Hashing a tensor runs Python code. States are mostly stored in the parameters' order, so try the next one first.
  nb::object state_of(nb::handle param) {
    PyObject *key, *value;
    Py_ssize_t after = position;
    if (!PyDict_Next(states.ptr(), &after, &key, &value) || key != param.ptr()) return item(states, param);
    position = after;
    return nb::borrow(value);
  }

  nb::dict states;
  Py_ssize_t position = 0;
  std::vector<nb::object> written, only_read;
};

// `groups` holds pairs of parameters and options. Updates every parameter that has a gradient, or else none, and
// returns those that stood in the way.
nb::list step(const char* rule, nb::list groups, nb::dict states, const char* isa, nb::handle mark_written) {
  const Rules& rules = rules_named(isa);
  std::vector<Options> options;
  size_t most = 0;
  for (nb::handle group : groups) {
    most += nb::len(nb::object(group[0]));
    options.push_back(read_options(std::strcmp(rule, "adam") == 0, group[1]));
  }

  Reader reader(std::move(states), most);
  Operands operands;
  Step step(most);
  std::vector<nb::object> added;
  for (size_t g = 0; g < options.size(); ++g) {
    const nb::object params = groups[g][0];
    for (nb::handle param : params) {
      if (!reader.read(param, options[g], operands)) continue;
      step.add(operands, options[g]);
      added.push_back(nb::borrow(param));
    }
  }
  nb::list refused;
  for (size_t place : step.refused()) refused.append(added[place]);
  // An old torch, whose tensors are all refused, could not mark an empty list.
  if (refused.size() > 0 || added.empty()) return refused;

  mark_written(reader.written_tensors());
  if (step.is_small()) {
    step.run(rules);
  } else {
    const WithoutGil released;
    step.run(rules);
  }
  return refused;
}

// Returns the gradients' norm. Returns None, and writes nothing, if they do not suit the kernels or it is not finite.
nb::object clip(nb::tuple tensors, double max_norm, const char* isa, nb::handle mark_written) {
  const Rules& rules = rules_named(isa);
  Gradients gradients;
  Array array;
  for (nb::handle tensor : tensors) {
    if (!import_array(tensor.ptr(), array) || !gradients.add(array)) return nb::none();
  }
  if (gradients.overlap()) return nb::none();
  mark_written(tensors);
  std::optional<WithoutGil> released;
  if (!gradients.is_small()) released.emplace();
  const double norm = gradients.norm(rules), factor = max_norm / (norm + 1e-6);
  const bool usable = norm <= FLT_MAX && factor == factor;
  if (usable && factor < 1) gradients.scale(rules, factor);
  released.reset();
  return usable ? nb::cast(norm) : nb::none();
}

}  // namespace
}  // namespace optim

void bind_optim(nb::module_& core) { core.def_submodule("optim").def("step", optim::step).def("clip", optim::clip); }

}  // namespace hotloop
