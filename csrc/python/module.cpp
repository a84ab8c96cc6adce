// hotloop._core. Its typed interface is src/hotloop/_core.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <structmember.h>

#include "certainty/bind.h"
#include "engine/isa.h"
#include "engine/threads.h"
#include "image/bind.h"
#include "optim/bind.h"
#include "python/import.h"
#include "python/inner_type.h"
#include "python/program.h"
#include "ranking/bind.h"
#include "retrieval/bind.h"
#include "training/bind.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the kernels assume a little-endian CPU");

namespace nb = nanobind;
using namespace hotloop;

namespace {

// From preds, target and weight. Where the metrics take no target, preds stands in for it.
bool import_batch(const Program& program, PyObject* const* arrays, Py_ssize_t count, Batch& batch) {
  if (count != kRoles || (arrays[kTarget] != Py_None) != program.takes_target) return false;
  return import_array(arrays[kPreds], batch[kPreds]) &&
         import_array(arrays[program.takes_target ? kTarget : kPreds], batch[kTarget]) &&
         (arrays[kWeight] == Py_None || import_array(arrays[kWeight], batch[kWeight]));
}

bool import_batch(const Program& program, const nb::tuple& arrays, Batch& batch) {
  if (arrays.size() != kRoles) return false;
  PyObject* items[kRoles];
  for (int i = 0; i < kRoles; ++i) items[i] = PyTuple_GetItem(arrays.ptr(), i);
  return import_batch(program, items, kRoles, batch);
}

// A function of the three arrays that returns whether it added them. It is the whole of a usual update, and so goes
// without nanobind's dispatch. It has a type of its own, since torch.compile warns of a plain built-in function.
struct Adder {
  PyObject_HEAD
  vectorcallfunc call;
  PyObject* owner;
  Program* program;

  static PyObject* add(PyObject* self, PyObject* const* arrays, size_t count, PyObject*) try {
    Program& program = *reinterpret_cast<Adder*>(self)->program;
    Batch batch;
    // On the stable ABI, PyVectorcall_NARGS and Py_NewRef are calls into Python, which a small update would feel.
    const bool imported = import_batch(program, arrays, count & ~PY_VECTORCALL_ARGUMENTS_OFFSET, batch);
    if (imported && program.run(batch, true, nullptr) == Outcome::done) Py_RETURN_TRUE;
    Py_RETURN_FALSE;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }

  static void destroy(PyObject* self) { Py_DECREF(reinterpret_cast<Adder*>(self)->owner), free_instance(self); }

  static nb::object of(nb::handle_t<Program> owner) {
    static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Adder, call), READONLY, nullptr}, {}};
    static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                                  {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                  {Py_tp_members, members},
                                  {}};
    static PyTypeObject* type = nullptr;
    if (!type) type = inner_type("hotloop._core.Adder", sizeof(Adder), slots, Py_TPFLAGS_HAVE_VECTORCALL);
    nb::object made = owned(type ? PyType_GenericAlloc(type, 0) : nullptr);
    Adder& adder = *reinterpret_cast<Adder*>(made.ptr());
    adder.call = add, adder.owner = Py_NewRef(owner.ptr()), adder.program = nb::inst_ptr<Program>(owner);
    return made;
  }
};

// A list of the batch's reports; or None without a plan, and False for bad input.
nb::object run_batch(Program& program, nb::tuple arrays, bool adds, bool with_reports) {
  Batch batch;
  if (!import_batch(program, arrays, batch)) return nb::none();
  const nb::object reports = owned(PyList_New(with_reports ? program.tallies.size() : 0));
  const Outcome outcome = program.run(batch, adds, with_reports ? reports.ptr() : nullptr);
  return outcome == Outcome::done ? reports : nb::borrow(outcome == Outcome::refused ? Py_False : Py_None);
}

template <class Enum, size_t Count>
Enum named(const std::string& name, const char* const (&names)[Count]) {
  const size_t place = std::find(names, names + Count, name) - names;
  if (place == Count) throw nb::value_error(("The C++ core has no loop for '" + name + "'.").c_str());
  return Enum(place);
}

template <class T>
T field(nb::handle owner, const char* name) {
  return nb::cast<T>(owner.attr(name));
}

// From a hotloop.states.plan.Pass.
Step read_step(nb::handle from, const Program& program, const Kernels* kernels) {
  const nb::object layout = from.attr("layout");
  const auto ignore = field<std::optional<int64_t>>(from, "ignore_index");
  const auto decision = field<std::array<double, 3>>(from, "decision");
  Step step{{kernels,
             named<BatchKind>(field<std::string>(layout.attr("kind"), "value"), kBatchKindNames),
             {field<std::array<std::vector<int>, kRoles>>(layout, "axes"), field<int>(layout, "row_axes"),
              field<int64_t>(layout, "columns")},
             {field<int32_t>(from, "label_limit"), ignore.has_value(), ignore.value_or(0)},
             field<int32_t>(from, "classes"),
             {decision[0], decision[1], decision[2]},
             field<double>(from, "slack"),
             field<double>(from, "mass_slack"),
             field<double>(from, "floor"),
             field<double>(from, "offset"),
             {}},
            {}};
  for (nb::handle member : from.attr("members")) {
    const auto place = field<size_t>(member, "place");
    const Ask& ask = program.tallies.at(place)->recent;
    step.members.push_back({place, step.pass.ask(ask), field<int64_t>(member, "width")});
  }
  return step;
}

void plan(Program& program, nb::tuple arrays, nb::list passes, const std::string& isa) {
  Batch batch;
  if (!import_batch(program, arrays, batch)) throw nb::type_error("convert the arrays first");
  std::vector<Step> steps;
  for (nb::handle pass : passes) steps.push_back(read_step(pass, program, kernels_named(isa.c_str())));
  program.plan(batch, std::move(steps));
}

// As of one moment: (the tally's place, a stamp, a report) for each batch, and with a stamp of 0 for running totals.
nb::object reports(const std::vector<const Tally*>& tallies) {
  const WithoutCollection paused;
  const nb::object all = owned(PyList_New(0));
  for (size_t i = 0; i < tallies.size(); ++i) {
    const Tally& tally = *tallies[i];
    const auto append = [&](long long stamp, const Totals& totals) {
      const nb::object item = owned(Py_BuildValue("nLO", Py_ssize_t(i), stamp, report(totals, tally.width).ptr()));
      if (PyList_Append(all.ptr(), item.ptr())) throw nb::python_error();
    };
    if (tally.earlier.rounds_off()) append(0, tally.earlier);
    if (tally.added) append(0, tally.recent);
    for (const auto& [stamp, totals] : tally.batches) append(stamp, totals);
  }
  return all;
}

}  // namespace

NB_MODULE(_core, m) {
  nb::set_leak_warnings(false);  // a metric that outlives the interpreter is no fault of the user's

  m.def("register_numpy", [](nb::handle type, nb::handle bfloat16) { register_numpy(type.ptr(), bfloat16.ptr()); });
  m.def("disguise_bfloat16", [](nb::handle capsule) { return disguise_bfloat16(capsule.ptr()); });
  m.def("set_threads", set_threads);
  m.def("allowed_threads", allowed_threads);
  m.def("thread_runtime", thread_runtime);
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : supported_kernels()) names.emplace_back(kernels->isa);
    return names;
  });
  bind_certainty(m);
  bind_image(m);
  bind_optim(m);
  bind_ranking(m);
  bind_retrieval(m);
  bind_training(m);

  m.def("statistics", [] { return std::vector<std::string>(std::begin(kStatisticNames), std::end(kStatisticNames)); });
  m.def("next_stamp", next_stamp);
  m.def("reports", reports);
  nb::class_<Tally>(m, "Tally")
      .def("__init__",
           [](Tally* self, const std::string& name, int32_t k, int32_t bins, bool logits, bool by_output, size_t last) {
             new (self) Tally({named<Statistic>(name, kStatisticNames), k, bins, logits, by_output}, last);
           })
      .def_rw("width", &Tally::width)
      .def("clear", &Tally::clear)
      .def("release", [](Tally& self, int64_t until) {
        while (!self.batches.empty() && self.batches.front().first <= until) self.batches.pop_front();
      });
  nb::class_<Program>(m, "Program")
      .def(nb::init<std::vector<std::shared_ptr<Tally>>, bool>())
      .def("plan", plan)
      .def("run", run_batch)
      .def("adder", Adder::of);
}
