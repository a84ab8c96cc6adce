"""The private names of other libraries that src/ uses. A release that changes one fails here, by its name.

Where hotloop would go on in silence after such a change, a test also checks what the name means.
"""

import ast
import ctypes
import functools
import importlib
import inspect
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
from places import ROOT

# Each owner, as `pkgutil.resolve_name` spells it, and the names that it must have.
NAMES = {
    "torch": "_disable_dynamo _fused_sdp_choice _lazy_clone",
    "torch:Tensor": """_backward_hooks _is_zerotensor _make_wrapper_subclass _post_accumulate_grad_hooks _use_count
        _version __dlpack_c_exchange_api__""",
    "torch:_C": """DisableTorchFunction DisableTorchFunctionSubclass _AutoDispatchBelowADInplaceOrView
        _DisableTorchDispatch _are_functorch_transforms_active _disabled_torch_function_impl _has_storage
        _is_fwd_grad_enabled _is_tracing _len_torch_dispatch_stack _set_throw_on_mutable_data_ptr _swap_tensor_impl""",
    "torch:_C._autograd": """_pop_saved_tensors_default_hooks _push_saved_tensors_default_hooks
        _top_saved_tensors_default_hooks""",
    "torch:ops.mkldnn": "_linear_pointwise",
    "torch._dynamo": "disable",
    "torch._dynamo.convert_frame": "",
    "torch._dynamo.eval_frame": "skip_code",
    "torch._dynamo.utils": "counters",
    "torch._functorch.pyfunctorch": "temporarily_clear_interpreter_stack",
    "torch._inductor": "",
    "torch._jit_internal": "",
    "torch.autograd": "_get_sequence_nr _profiler_enabled",
    "torch.autograd:Variable._execution_engine": "queue_callback",
    "torch.autograd.forward_ad": "_current_level",
    "torch.autograd.profiler:profile": "_start_trace",
    "torch.nn:Module": "_call_impl _compiled_call_impl _load_from_state_dict _save_to_state_dict _wrapped_call_impl",
    "torch.overrides": "_get_current_function_mode _get_current_function_mode_stack _pop_mode_temporarily",
    "torch.utils._contextlib": "",
    "torch.utils._python_dispatch": "_disable_current_modes",
    "torch.utils._pytree": "tree_leaves tree_map tree_map_only",
    "torch.utils.data:DataLoader": "_get_iterator",
    "torch.utils.data._utils.fetch": "",
    "torch.utils.data._utils.worker": "",
    "torch.utils.data.dataloader:_BaseDataLoaderIter": "__next__",
    "torchmetrics:Metric": "_wrap_compute _wrap_update __jit_unused_properties__",
    "triton.compiler": "ASTSource",
    "triton.backends.compiler": "GPUTarget",
    "triton.language:constexpr": "_flatten_ir",
    "triton.runtime.interpreter": "InterpretedFunction",
    "sacrebleu:BLEU": "_extract_corpus_statistics",
    "sacrebleu:CHRF": "_compute_score_from_stats _extract_corpus_statistics",
    "transformers:Trainer": """_maybe_log_save_evaluate _prepare_inputs _save_checkpoint evaluation_loop
        floating_point_ops get_batch_samples""",
    "transformers.integrations.integration_utils": "",
    "accelerate.commands": "",
    "accelerate.data_loader": "",
    "accelerate.optimizer": "",
    "accelerate.scheduler": "",
    "lightning.pytorch.loops.fetchers": "",
    "lightning.pytorch.trainer.connectors.checkpoint_connector": "",
    "lightning.pytorch.trainer.connectors.logger_connector": "",
}
ONLY_WITH_CUDA = "_cuda_getCurrentRawStream", "_cuda_getDevice", "_cuda_hasPrimaryContext"
# These belong to instances, or are imported elsewhere. The tests below have them, and keras_checks.py has Keras's.
TESTED_BY_USE = """_dataset _num_workers _workers _orig_mod _modules _parameters _sequence_nr _forward_cls _update_count
    _forward_cache _internal _direction"""
OF_PYTHON = "_asdict _current_frames _exit _field_defaults _fields _getframe _make _replace _signal _thread"


@pytest.mark.parametrize("owner", NAMES)
def test_the_owner_has_its_names(owner):
    pytest.importorskip(re.split("[.:]", owner)[0])
    found = pkgutil.resolve_name(owner) if ":" in owner else importlib.import_module(owner)
    assert [name for name in NAMES[owner].split() if not hasattr(found, name)] == []


def names_in(node):
    """What a node reads: attributes, imports, and names that are given as strings."""
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        yield node.attr
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for name in getattr(node, "module", None) or "", *(each.name for each in node.names):
            yield from name.split(".")
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("getattr", "hasattr", "wrap"):
        yield from (each.value for each in node.args[1:2] if isinstance(each, ast.Constant))
    elif isinstance(node, ast.Constant) and re.fullmatch(r"(?!hotloop)[a-z_]+(\.\w+)+", str(node.value)):
        yield from node.value.split(".")[1:]


def defined_by(node):
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return getattr(node, "attr", None) or getattr(node, "id", None)
    return None


def test_every_private_name_in_the_source_is_ours_or_is_listed_here():
    trees = {path: list(ast.walk(ast.parse(path.read_text()))) for path in (ROOT / "src").rglob("*.py")}
    known = {defined_by(node) for nodes in trees.values() for node in nodes} | {"_core", *ONLY_WITH_CUDA}
    known |= set(re.findall(r"\w+", " ".join([*NAMES, *NAMES.values(), TESTED_BY_USE, OF_PYTHON])))
    read = {(name, path.name) for path, nodes in trees.items() for node in nodes for name in names_in(node)}
    assert ("_lazy_clone", "native.py") in read
    assert sorted(each for each in read if re.match("_[a-zA-Z]", each[0]) and each[0] not in known) == []


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_torch_declares_the_functions_that_only_its_cuda_builds_have(torch):
    stubs = (Path(torch.__file__).parent / "_C" / "__init__.pyi").read_text()
    assert re.search(r"^def _cuda_getCurrentRawStream\(\w+: _int\) -> _int", stubs, re.M)
    assert "def _cuda_getDevice() -> _int" in stubs
    assert '"torch._C._cuda_hasPrimaryContext"' in inspect.getsource(
        importlib.import_module("torch._dynamo.trace_rules")
    )
    assert all(hasattr(torch._C, name) for name in ONLY_WITH_CUDA) or not torch.version.cuda


def test_the_exchange_table_is_the_capsule_that_the_core_reads(torch):
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_IsValid", ctypes.pythonapi)
    )
    assert is_valid(torch.Tensor.__dlpack_c_exchange_api__, b"dlpack_exchange_api")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loaders_iterator_tells_its_dataset_and_workers(torch):
    loader = torch.utils.data.DataLoader(range(2), num_workers=1)
    iterator = loader._get_iterator()
    assert type(iterator).__next__ is torch.utils.data.dataloader._BaseDataLoaderIter.__next__
    assert (iterator._dataset, iterator._num_workers) == (loader.dataset, 1)
    assert [worker.pid > 0 for worker in iterator._workers] == [True]


def test_a_loader_calls_its_dataset_from_the_module_that_the_profiler_looks_for(torch):
    class Callers:
        def __getitem__(self, index):
            return sys._getframe(1).f_globals["__name__"]

    assert next(iter(torch.utils.data.DataLoader(Callers(), sampler=[0]))) == ["torch.utils.data._utils.fetch"]


def test_a_modules_call_only_dispatches_to_its_compiled_or_plain_call(torch):
    module = torch.nn.Linear(1, 1)
    assert (list(module._parameters), list(module._modules)) == (["weight", "bias"], [])
    assert torch.nn.Module.__call__.__name__ == "_wrapped_call_impl"
    module._call_impl = lambda: "plain"
    assert module() == "plain"
    module._compiled_call_impl = lambda: "compiled"
    assert module() == "compiled"


def test_a_compiled_module_can_be_told_and_its_graphs_counted(torch):
    module, counters = torch.nn.Linear(1, 1), importlib.import_module("torch._dynamo.utils").counters
    assert torch.compile(module, backend="eager")._modules["_orig_mod"] is module
    module.compile(backend="eager")
    assert module._compiled_call_impl is not None
    before = counters["stats"]["unique_graphs"]
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    assert counters["stats"]["unique_graphs"] == before + 1


def test_a_backward_node_tells_its_number_and_its_function(torch):
    class Same(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

    number = torch.autograd._get_sequence_nr()
    node = Same.apply(torch.ones(1, requires_grad=True)).grad_fn
    assert (node._sequence_nr(), node._forward_cls) == (number, Same)


def test_starting_the_profiler_passes_the_method_that_is_watched(torch, monkeypatch):
    kind, seen = torch.autograd.profiler.profile, []
    monkeypatch.setattr(
        kind, "_start_trace", functools.partialmethod(lambda self, start: seen.append(start(self)), kind._start_trace)
    )
    with torch.profiler.profile():
        assert seen
        assert torch.autograd._profiler_enabled()


def test_torchmetrics_wraps_its_methods_by_the_hooks_that_are_overridden_and_resets_its_counts():
    class Unwrapped(pytest.importorskip("torchmetrics").Metric):
        update = compute = lambda self: None
        _wrap_update = _wrap_compute = staticmethod(lambda method: "kept")

    metric = Unwrapped()
    assert metric.update == metric.compute == "kept"
    metric._update_count, metric._forward_cache = 3, 1.0
    assert metric.update_count == 3
    metric.reset()
    assert (metric._update_count, metric._forward_cache) == (0, None)


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_reads_a_steps_value_from_a_frame_that_holds_its_record_of_the_log(package):
    result = pytest.importorskip(f"{package}.trainer.connectors.logger_connector.result")
    from hotloop import MAE
    from hotloop.integrations.lightning import LightningMetric

    results, metric = result._ResultCollection(training=False), LightningMetric(MAE())
    results.dataloader_idx = 2
    results.log("validation_step", "error", metric, on_step=False, on_epoch=True)
    assert metric._last_log == ("error", "validation", 2, True, 0)


def test_the_trainer_calls_compute_metrics_from_its_evaluation_loop():
    loop = pytest.importorskip("transformers").Trainer.evaluation_loop
    assert loop.__code__.co_name == "evaluation_loop"
    assert "self.compute_metrics(" in inspect.getsource(loop)


@pytest.mark.parametrize("setting", ["0", "1"])
def test_tritons_interpreter_shows_in_the_class_of_its_functions(setting):
    pytest.importorskip("triton")
    code = "import triton.language, hotloop.batches.placement as each; print(int(each.interprets_triton()), end='')"
    environ = os.environ | {"TRITON_INTERPRET": setting}
    assert subprocess.check_output([sys.executable, "-c", code], env=environ, text=True) == setting


def test_pips_own_parser_tells_its_settings():
    pytest.importorskip("pip")
    from hotloop.compare.environments.pip_settings import _ASK

    environ = os.environ | {"PIP_RETRIES": "17"}
    assert '"retries": 17' in subprocess.check_output([sys.executable, "-I", "-c", _ASK], env=environ, text=True)
