"""`hotloop.tune`, with a scripted clock wherever a test depends on a verdict."""

import copy
import doctest
import random
import threading
import time

import awkward_models as models
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from forced_rewrites import agree, images, saved_and_loaded, uses
from places import ROOT
from torch import nn

import hotloop as hl
from hotloop.measure import allocator
from hotloop.tuning import advice, checking, interception, search
from hotloop.tuning.rewrite import Rewrite
from hotloop.tuning.stopwatch import Stopwatch
from hotloop.tuning.summary import summarize
from hotloop.tuning.workload import tensors_in

NAMES = ["convolution", "BatchNorm", "max-pooling"]  # those that act on `models.Plain`
needs_glibc = pytest.mark.skipif(not allocator.can_reuse(), reason="needs glibc's allocator")


def loss(outputs, target):
    return sum((out - target).square().mean() for out in tensors_in(outputs))


def tune(model, inputs=None, **options):
    return hl.tune(model, images(4) if inputs is None else inputs, torch.tensor(0.5), loss, **options)


def kept(result):
    return [attempt.name for attempt in result.rewrites if attempt.kept]


def test_only_rewrites_that_gain_are_kept_and_the_report_leads_with_them(gains):
    gains.update({"convolution": 2.0, "max-pooling": 0.8, "BatchNorm": 1.0})
    result = tune(models.Plain())
    reasons = {attempt.name: attempt.reason for attempt in result.rewrites}
    assert [reasons[name] for name in NAMES] == ["", "no gain", "slower"]
    assert reasons["attention"].startswith("found no")
    assert result.speedup == pytest.approx(2, rel=0.01)
    assert uses(lambda: result.model(images())) == {"convolution": 2}
    text = str(result)
    assert text.startswith("Speed-up: 2.00×")
    places = [
        text.index(part) for part in ("Kept:\n  convolution", "Train result.model", "max-pooling: slower", "conv2d")
    ]
    assert places == sorted(places)
    assert "attention" not in text
    assert sum(cost.forward + cost.backward for cost in result.breakdown) == pytest.approx(1)
    assert all(cost.backward > 0 for cost in result.breakdown if cost.operation == "conv2d")


def test_a_rewrites_ratio_is_that_of_the_whole_pass(gains):
    gains.update({"convolution": 2.0, "max-pooling": 1.0, "BatchNorm": 1.0})
    result = tune(models.Plain())
    share = next(cost.forward + cost.backward for cost in result.breakdown if cost.operation == "conv2d")
    (attempt,) = (attempt for attempt in result.rewrites if attempt.kept)
    assert attempt.speed_ratio == pytest.approx(1 / (1 - share / 2), rel=0.01)


def test_gains_that_do_not_show_in_a_whole_step_are_dropped(gains, monkeypatch):
    monkeypatch.setattr(Stopwatch, "ratio", lambda *_: (0.99, (0.9, 1.1)))
    result = tune(models.Plain())
    assert (kept(result), result.speedup, type(result.model)) == ([], 1, models.Plain)
    assert "no gain in a whole step" in str(result)


@needs_glibc
def test_memory_reuse_starts_when_the_model_first_trains_and_can_be_declined(gains, monkeypatch):
    gains["memory reuse"] = 1.25
    result = tune(models.Plain())
    assert (result.rewrites[0].name, result.rewrites[0].speed_ratio) == ("memory reuse", pytest.approx(1.25))
    assert "whole process" in str(result)
    with torch.no_grad():
        result.model(images())
    assert not allocator.is_reusing()
    result.model(images())
    assert allocator.is_reusing()
    tune(models.Plain())
    assert allocator.is_reusing()
    allocator.stop_reusing()
    monkeypatch.setattr(allocator, "start_reusing", lambda: pytest.fail("the allocator was changed"))
    tune(models.Plain(), reuse_memory=False).model(images())


def test_fast_dropout_is_tried_on_request_and_marked(gains):
    gains["fast dropout"] = 3
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5))
    assert "fast dropout" not in [attempt.name for attempt in tune(model).rewrites]
    result = tune(model, fast_dropout=True)
    assert "fast dropout (changes the random stream)" in str(result).partition("What to do")[0]
    assert [attempt.name for attempt in result.rewrites if attempt.changes_random_stream] == ["fast dropout"]


def test_anomaly_detection_is_named_and_left_on(gains):
    with torch.autograd.set_detect_anomaly(True):
        assert "Anomaly detection is on" in tune(models.Plain()).advice[0]
        assert torch.is_anomaly_enabled()


@pytest.mark.parametrize(
    ("ours_fused_default", "expected"),
    [([1, 3, 9], "would save 15% of a step over torch's with fused=True"), ([1, 1, 9], "as Trainer does, keep it")],
)
def test_optimizer_advice_compares_with_fused(monkeypatch, ours_fused_default, expected):
    monkeypatch.setattr(Stopwatch, "seconds", lambda _, *jobs, rounds: [job() for job in jobs] and ours_fused_default)
    assert expected in advice.about_optimizers(models.Plain(), 10, Stopwatch(9, int))[0]


def test_a_step_of_seconds_gets_an_answer_within_a_few_steps(monkeypatch):
    waited, now = [], time.perf_counter

    def slow_loss(outputs, target):
        waited.append(5)
        return outputs.mean()

    monkeypatch.setattr(time, "perf_counter", lambda: now() + sum(waited))
    result = hl.tune(models.Plain(), images(), None, slow_loss, budget_s=30)
    assert all(attempt.speed_ratio for attempt in result.rewrites if attempt.name in NAMES)
    assert sum(waited) <= 35


@pytest.mark.parametrize("shape", [(50,), (300, 2039), (1_000_003,)])
def test_a_summary_keeps_the_size_of_a_difference(shape):
    x, noise, spike = torch.randn(shape), 1e-3 * torch.randn(shape), torch.zeros(shape)
    spike.view(-1)[40] = 1
    for change in (noise, spike, torch.full(shape, 1e-3)):
        assert 0.3 < summarize(x + change).distance(summarize(x)) / change.norm() < 2.5
    assert summarize(x).norm == pytest.approx(float(x.double().norm()), rel=1e-4)
    assert not torch.equal(summarize(x / spike).exact, summarize(x / spike.roll(1)).exact)


def test_rounding_that_the_stock_model_magnifies_too_is_no_mismatch(gains, monkeypatch):
    monkeypatch.setitem(checking._TOLERANCE, torch.float32, 0)
    assert kept(tune(nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 64)))) == ["matmul", "GELU"]


def test_a_model_that_writes_to_its_weights_is_checked_from_the_same_ones(gains):
    class Shrinks(models.Plain):
        def forward(self, x):
            self.a.weight.data.mul_(0.5)
            return super().forward(x)

    model = Shrinks()
    before = model.a.weight.clone()
    result = tune(model)
    assert kept(result) == NAMES
    assert torch.equal(model.a.weight, before)
    assert torch.equal(result.model.a.weight, before)


def test_an_older_torch_gets_no_interception(gains, monkeypatch):
    monkeypatch.setattr(interception, "IS_SUPPORTED", False)
    assert "needs a later torch" in str(tune(models.Plain()))


def test_without_a_gain_the_copy_has_the_stock_class(gains):
    gains.update(dict.fromkeys(NAMES, 1.0))
    model = models.Plain()
    result = tune(model)
    assert (type(result.model), result.speedup, result.model is model) == (models.Plain, 1, False)
    assert "Nothing was changed" in str(result)


@pytest.mark.parametrize("name", [name for name in models.ALL if name[0].isupper() and not hasattr(nn, name)])
def test_the_check_accepts_right_rewrites_and_the_user_keeps_everything(gains, name):
    torch.manual_seed(0)
    model, batch = models.ALL[name](), images(4)
    model(batch)  # leaves what a forward pass leaves, such as a tensor from a graph
    before = copy.deepcopy((model.state_dict(), batch, torch.get_rng_state(), np.random.get_state()[1]))
    python_state = random.getstate()
    result = tune(model, batch)
    after = model.state_dict(), batch, torch.get_rng_state(), np.random.get_state()[1]
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert random.getstate() == python_state
    assert all(param.grad is None for param in (*model.parameters(), *result.model.parameters()))
    torch.testing.assert_close(result.model.state_dict(), before[0], rtol=0, atol=0)
    assert all(
        attempt.kept or attempt.reason.startswith(("found no", "no gain", "too small")) for attempt in result.rewrites
    ), result
    agree(model, result.model, images(5), rtol=1e-3, atol=1e-3)


def only_the_gradient(out):
    return out + 0.1 * (out - out.detach())


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda model, out: out * 1.001, "output 0 differs by 1.0e-03 of its norm in train mode"),
        (lambda model, out: out if model.training else out + 1, "in eval mode"),
        (lambda model, out: only_the_gradient(out), "the gradient of a.weight differs"),
        (lambda model, out: model.norm.running_mean.data.add_(1).sum() * 0 + out, "norm.running_mean differs"),
        (lambda model, out: out * float("nan"), "output 0 differs"),
        (lambda model, out: out.view(7), "failed with RuntimeError"),
    ],
)
def test_a_wrong_rewrite_is_dropped(gains, monkeypatch, spoil, reason):
    wrong = Rewrite(f"wrong {id(spoil)}", "", around=lambda forward: lambda model, x: spoil(model, forward(model, x)))
    monkeypatch.setattr(search, "EXACT", [wrong, *search.EXACT])
    monkeypatch.setattr("hotloop.tuning.install.NESTING", [wrong, *search.EXACT[1:]])
    result = tune(models.Plain(), reuse_memory=False)
    assert reason in result.rewrites[0].reason
    assert kept(result) == NAMES


def test_modes_ties_and_gradient_hooks_carry_over(gains):
    model = models.Tied()
    model.norm.eval()
    model.a.weight.register_hook(torch.zeros_like)
    tuned = tune(model).model
    assert [module.training for module in tuned.modules()] == [module.training for module in model.modules()]
    assert tuned.again is tuned.b
    assert tuned.mirror.weight.data_ptr() == tuned.b.weight.data_ptr() != model.b.weight.data_ptr()
    tuned(images()).sum().backward()
    assert not tuned.a.weight.grad.any()
    assert not tune(model.eval()).model.training


def test_a_model_that_writes_to_its_input_gets_a_copy(gains):
    batch = images()
    before = batch.clone()
    assert kept(tune(nn.Sequential(nn.LeakyReLU(inplace=True), models.Plain()), batch)) == NAMES
    assert torch.equal(batch, before)


@pytest.mark.parametrize("writes_in", ["no mode", "train", "eval"])
def test_a_large_batch_is_read_in_place_unless_the_model_writes_to_it(gains, monkeypatch, writes_in):
    def before(module, args):
        addresses.append(args[0].data_ptr())
        if writes_in == ("train" if module.training else "eval"):
            args[0].data.add_(1)

    monkeypatch.setattr("hotloop.tuning.workload._LARGE_BYTES", 1)
    model, inputs, addresses = models.Plain(), images(4), []
    model.register_forward_pre_hook(before)
    original = inputs.clone()
    assert kept(tune(model, inputs))
    assert torch.equal(inputs, original)
    assert (inputs.data_ptr() in addresses) == (writes_in == "no mode")


def test_a_loss_that_reads_the_users_model_leaves_it_no_gradient(gains):
    model = models.Plain()
    result = hl.tune(model, images(), None, lambda out, _: out.mean() + model.a.weight.norm())
    assert kept(result) == NAMES
    assert model.a.weight.grad is None
    assert "loss_fn reads the original model's a.weight" in str(result)


def test_a_loss_that_calls_the_users_model_leaves_its_statistics_and_gradients(gains):
    model, batch = models.Plain(), images()
    model(batch).sum().backward()
    before = copy.deepcopy((model.state_dict(), [param.grad for param in model.parameters()]))
    result = hl.tune(model, batch, None, lambda out, _: F.mse_loss(out, model(batch) + 1))
    assert kept(result) == NAMES
    torch.testing.assert_close(result.model.state_dict(), before[0], rtol=0, atol=0)
    after = model.state_dict(), [param.grad for param in model.parameters()]
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("convert", [torch.jit.script, torch.fx.symbolic_trace])
@pytest.mark.parametrize("wrap", [lambda part: part, nn.Sequential])
def test_scripted_and_traced_models_stay_right(gains, convert, wrap):
    model = wrap(convert(models.sequential()))
    agree(model, tune(model).model, images())


def test_a_model_with_its_own_pickling_can_still_be_saved(gains):
    model = torch.fx.symbolic_trace(models.sequential())
    agree(model, saved_and_loaded(tune(model, bfloat16=True).model), images())


class TwoInputs(models.Plain):
    def forward(self, x, shift):
        return super().forward(x) + shift


class OneDict(models.Plain):
    def forward(self, batch):
        return super().forward(batch["x"]) + batch["shift"]


def test_inputs_may_be_a_tuple_or_a_dict(gains):
    x = images()
    for kind, inputs in ((TwoInputs, (x, 1)), (TwoInputs, {"x": x, "shift": 1}), (OneDict, {"x": x, "shift": 1})):
        with torch.no_grad():
            assert kept(tune(kind(), inputs)) == NAMES


GLOBAL = {}


class NeverCopied(nn.ReLU):
    def __deepcopy__(self, memo):
        return self


def captures(model):
    model.act.register_forward_hook(lambda _, __, out: F.dropout(out, training=model.training))


def reaches_a_global(model):
    GLOBAL["model"] = model
    model.act.register_forward_hook(lambda _, __, out: GLOBAL["model"].b(out))


@pytest.mark.parametrize(
    ("entangle", "reason"),
    [
        (captures, "captures the model"),
        (reaches_a_global, "still uses the original's b.weight"),
        (lambda model: setattr(model, "lock", threading.Lock()), "cannot be copied"),
        (lambda model: setattr(model, "act", NeverCopied()), "stays linked"),
        (lambda model: setattr(model, "forward", model.forward), "forward has been replaced"),
        (lambda model: model.a.compile(backend="eager"), "already compiled"),
        (lambda model: setattr(model, "a", torch.compile(model.a, backend="eager")), "already compiled"),
    ],
)
def test_a_model_that_cannot_be_copied_comes_back_as_it_is(entangle, reason):
    model = models.Plain()
    entangle(model)
    result = tune(model)
    assert result.model is model
    assert not kept(result)
    assert reason in str(result)


def test_a_tuned_model_can_be_tuned_again(gains):
    once = tune(models.Plain()).model
    gains.update(dict.fromkeys(NAMES[1:], 1.0))
    twice = tune(once).model
    assert uses(lambda: twice(images())).keys() == {"convolution"}
    assert uses(lambda: once(images())).keys() == set(NAMES)


def test_bfloat16_is_tried_on_request_and_marked(gains):
    torch.manual_seed(0)
    model, batch = models.sequential(nn.GELU, nn.AvgPool2d(2)), images(16)
    result = tune(model, batch, bfloat16=True)
    assert "bfloat16 autocast (changes the numerics)" in str(result).partition("What to do")[0]
    outputs = saved_and_loaded(result.model)(batch)
    torch.testing.assert_close(outputs, model(batch), rtol=0.05, atol=0.05)
    assert torch.equal(outputs, outputs.bfloat16().float())


def test_compile_is_tried_on_request_and_marked(gains, monkeypatch):
    graphs, real = [], torch.compile

    def quick_backend(graph, _):  # Inductor takes half a minute; benchmarks/tune.py --compile runs it
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, options: real(function, backend=quick_backend))
    model = models.Plain()
    result = tune(model, compile=True)
    assert "torch.compile (changes the numerics)" in str(result).partition("What to do")[0]
    assert graphs
    agree(model, saved_and_loaded(result.model), images(4), rtol=1e-4, atol=1e-4)


def test_a_compilation_that_outlasts_the_budget_is_still_timed(gains, monkeypatch):
    waited, clock = [], time.perf_counter

    def slow_compile(function, options):
        return lambda *args: waited.append(100) or function(*args) if len(waited) < 3 else function(*args)

    class Fresh(nn.Linear):  # a class is compiled once
        pass

    monkeypatch.setattr(torch, "compile", slow_compile)
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(waited))
    assert "torch.compile" in kept(tune(Fresh(8, 2), compile=True))
    assert waited


def test_the_budget_ends_the_search():
    def slow_loss(outputs, target):
        time.sleep(0.01)
        return outputs.mean()

    result = hl.tune(models.Plain(), images(), None, slow_loss, budget_s=0.01)
    assert {attempt.reason for attempt in result.rewrites} == {"out of time: raise budget_s"}


def test_a_real_run_restores_the_thread_count():
    torch.set_num_threads(2)
    result = tune(models.Plain(), budget_s=1)
    assert torch.get_num_threads() == 2
    assert result.step_s > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": F.relu}, "takes a torch.nn.Module"),
        ({"model": nn.ReLU()}, "no parameter requires a gradient"),
        ({"model": nn.LazyLinear(3)}, "Run it on one batch first"),
        ({"loss_fn": nn.MSELoss}, "like nn.MSELoss()"),
        ({"loss_fn": nn.MSELoss(reduction="none")}, r"got shape \(4, 3\)"),
        ({"loss_fn": lambda out, _: out.detach().sum()}, "has no gradient"),
        ({"target": torch.full((4, 3), float("nan"))}, "not finite"),
        ({"loss_fn": None}, "like nn.MSELoss()"),
        ({"loss_fn": None, "target": None}, "returns no loss of its own"),
        ({"budget_s": 0}, "positive number of seconds"),
    ],
)
def test_bad_arguments_name_the_remedy(change, message):
    good = {"model": nn.Linear(2, 3), "inputs": torch.ones(4, 2), "target": torch.ones(4, 3), "loss_fn": F.mse_loss}
    with pytest.raises((TypeError, ValueError), match=message):
        hl.tune(**good | change)


@pytest.mark.parametrize("page", ["optimizers.md", "tune.md"])
def test_examples_in_the_docs(gains, page):
    text = (ROOT / "docs" / page).read_text().replace("```", "")
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, page, page, 0))
    assert result.failed == 0 < result.attempted


class KeepsBooks(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 3), nn.ReLU())
        self.register_buffer("average", torch.zeros(()))
        self.centres = nn.Parameter(torch.ones(2, 3))
        self.steps, self.history, self.total = 0, [], torch.zeros(())

    def loss(self, outputs, target):
        value = (outputs - F.embedding(target, self.centres, max_norm=0.1)).square().mean()  # shrinks the centres
        self.average = self.last = 0.9 * self.average + value.detach()
        self.steps += 1
        self.total += 1
        self.history.append(value.item())
        return value


def test_a_loss_that_is_a_method_of_the_model_leaves_no_trace_in_it(gains):
    model = KeepsBooks()
    average, before = model.average, copy.deepcopy(model.state_dict())
    result = hl.tune(model, torch.ones(2, 3), torch.arange(2), model.loss)
    assert kept(result)
    for each in (model, result.model):
        torch.testing.assert_close(each.state_dict(), before, rtol=0, atol=0)
        assert (each.steps, each.history, each.total, hasattr(each, "last")) == (0, [], 0, False)
    assert model.average is average


def test_a_generator_outside_the_model_is_replayed_for_the_check_and_put_back(gains):
    generator = torch.Generator().manual_seed(1)
    before = generator.get_state()

    class Noise(nn.Module):
        def forward(self, x):
            return x + torch.randn(x.shape, generator=generator)

    assert kept(tune(nn.Sequential(Noise(), models.Plain()))) == NAMES
    assert torch.equal(generator.get_state(), before)


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="needs a later torch")
def test_the_copy_keeps_the_dtype_that_was_chosen_for_a_gradient(gains):
    model = models.Plain()
    model.a.weight.grad_dtype = torch.float64
    assert tune(model).model.a.weight.grad_dtype == torch.float64
