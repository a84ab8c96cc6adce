"""The optimizers against torch's own with foreach=False."""

import copy
import doctest
import inspect
import io
import pickle

import pytest

import hotloop as hl

torch = pytest.importorskip("torch")
nn = torch.nn

RECIPES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True, "weight_decay": 0.01}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"amsgrad": True, "betas": (0.7, 0.5), "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {}),
    ("AdamW", {"amsgrad": True, "weight_decay": 0.3, "maximize": True}),
]
ONE_OF_EACH = [("SGD", {"momentum": 0.9, "weight_decay": 0.1}), ("AdamW", {"amsgrad": True})]
TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 0, torch.float16: 0, torch.complex64: 1e-5}
every_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=str)
each_rule = pytest.mark.parametrize("recipe", ONE_OF_EACH, ids=["SGD", "AdamW"])


def plain(dtype=torch.float32, shapes=((), (1,), (7,), (33, 5), (2, 3, 4, 5))):
    return lambda: [nn.Parameter(torch.randn(shape).to(dtype)) for shape in shapes]


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def random_gradient(param):
    return torch.empty_like(param).copy_(torch.randn(param.shape))


class Pair:
    """hotloop's optimizer and torch's, each on its own copy of the parameters."""

    def __init__(self, recipe, make=None, **extra):
        name, options = recipe
        self.both = []
        for library, how in ((hl.optim, extra), (torch.optim, {"foreach": False})):
            torch.manual_seed(0)
            self.both.append(getattr(library, name)((make or plain())(), **{"lr": 0.05, **options, **how}))
        self.ours, self.stock = self.both
        self.steps = 0

    def step(self, times=3, gradient=random_gradient):
        for _ in range(times):
            self.steps += 1
            for optimizer in self.both:
                torch.manual_seed(self.steps)
                for param in params_of(optimizer):
                    param.grad = gradient(param)
                optimizer.step()
        return self

    def agree(self):
        for mine, theirs in zip(*map(params_of, self.both), strict=True):
            tolerance = {"rtol": TOLERANCE[mine.dtype], "atol": TOLERANCE[mine.dtype], "equal_nan": True}
            torch.testing.assert_close(mine, theirs, **tolerance)
            torch.testing.assert_close(self.ours.state.get(mine), self.stock.state.get(theirs), **tolerance)


@pytest.fixture
def kernel_only(monkeypatch):
    """Call it to forbid any later step through torch."""

    def forbid(pair):
        if pair.ours._isa is not None:
            monkeypatch.setattr(pair.ours, "_run_torch", lambda *_: pytest.fail("the kernel refused a parameter"))
        return pair

    return forbid


@every_recipe
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_trajectories_match_torch(route, kernel_only, recipe, dtype):
    kernel_only(Pair(recipe, plain(dtype)).step(1)).step(12).agree()


@every_recipe
def test_bfloat16_is_rounded_where_torch_rounds(route, kernel_only, recipe):
    pair = kernel_only(Pair(recipe, plain(torch.bfloat16, [(4096,)])).step(1)).step(20)
    mine, theirs = (params_of(optimizer)[0] for optimizer in pair.both)
    assert (mine == theirs).float().mean() > 0.995  # float32's own rounding tips an occasional tie
    torch.testing.assert_close(mine, theirs, rtol=2**-6, atol=2**-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_every_length_is_updated_to_its_end_and_no_further(route, kernel_only, dtype):
    memory = torch.zeros(70, 80, dtype=dtype)
    params = [nn.Parameter(row[1 : 2 + length]) for length, row in enumerate(memory)]
    for param in params:
        param.grad = torch.ones_like(param)
    hl.optim.SGD(params, lr=1, momentum=0.5).step()
    expected = -torch.ones_like(memory).tril(1)
    expected[:, 0] = 0
    assert torch.equal(memory, expected)


@each_rule
def test_the_result_does_not_depend_on_the_thread_count(route, kernel_only, recipe):
    make = plain(shapes=[(5,), (16384,), (16385,), (3, 20000), *[(3000,)] * 9, (32768,), (1,)])
    results = []
    for threads in (1, 3):
        hl.set_num_threads(threads)
        pair = kernel_only(Pair(recipe, make)).step(2)
        pair.agree()
        results.append(params_of(pair.ours))
    assert all(map(torch.equal, *results))


@each_rule
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nan_and_infinity_spread_as_in_torch(route, recipe, dtype):
    values = torch.tensor([float("nan"), float("inf"), -float("inf"), 0.0, 3e38, 1e-40] * 16, dtype=dtype)
    pair = Pair(recipe, plain(dtype, [(96,)])).step(1, lambda _: values.clone()).step(2)
    mine, theirs = (params_of(optimizer)[0] for optimizer in pair.both)
    assert torch.equal(mine.isfinite(), theirs.isfinite())


def dense_layouts():
    return [
        nn.Parameter(torch.randn(4, 3, 5, 2).contiguous(memory_format=torch.channels_last)),
        nn.Parameter(torch.randn(4, 1, 5, 2).to(memory_format=torch.channels_last)),
        nn.Parameter(torch.randn(6, 7).t()),
        nn.Parameter(torch.randn(9, dtype=torch.float64)),
    ]


@each_rule
def test_the_kernel_takes_any_dense_layout(route, kernel_only, recipe):
    kernel_only(Pair(recipe, dense_layouts)).step().agree()


def awkward():
    block, other = torch.randn(40), torch.randn(6, 6)
    tensors = [block[:25], block[10:], other[:, ::2], other[1], torch.randn(8, 4)[:, :3], torch.randn(0, 3)]
    tensors += [
        torch.randn(5).half(),
        torch.randn(5, dtype=torch.complex64),
        torch.randn(7),
        torch.randn(7)._neg_view(),
    ]
    return [*map(nn.Parameter, tensors), *dense_layouts()]


@each_rule
def test_overlapping_strided_empty_half_and_complex_parameters_match_torch(route, recipe):
    Pair(recipe, awkward).step().agree()


@each_rule
def test_a_parameter_listed_twice_steps_twice(route, recipe):
    with pytest.warns(UserWarning, match="duplicate"):
        pair = Pair(recipe, lambda: plain()() * 2)
    pair.step(1, torch.zeros_like).step().agree()


@each_rule
@pytest.mark.parametrize(
    "gradient",
    [
        lambda param: torch.randn(param.shape),
        lambda param: torch.randn((), dtype=param.dtype).expand(param.shape),
        lambda param: random_gradient(param)._neg_view(),
        lambda param: param.detach(),
    ],
    ids=["contiguous", "expanded", "negated", "the parameter itself"],
)
@pytest.mark.parametrize("fused", [None, True])
def test_gradients_in_another_layout_match_torch(route, recipe, gradient, fused):
    Pair(recipe, lambda: dense_layouts()[:3], fused=fused).step(1).step(2, gradient).step(1).agree()


@each_rule
def test_missing_gradients_leave_step_counts_apart(route, kernel_only, recipe):
    pair = kernel_only(Pair(recipe))
    pair.step(1, lambda _: None).agree()
    pair.step(8, lambda param: random_gradient(param) if torch.rand(()) < 0.5 else None).agree()


@every_recipe
def test_gradients_are_never_written(recipe):
    optimizer = Pair(recipe).step(1).ours
    before = [param.grad.clone() for param in params_of(optimizer)]
    optimizer.step()
    assert all(map(torch.equal, before, [param.grad for param in params_of(optimizer)]))


@each_rule
def test_replaced_data_and_state_are_followed(route, kernel_only, recipe):
    pair = kernel_only(Pair(recipe, plain(shapes=[(2, 3, 4, 5), (6, 6)]))).step()
    abandoned = params_of(pair.ours)[0].data
    before = abandoned.clone()
    for optimizer in pair.both:
        image, square = params_of(optimizer)
        image.data = image.data.contiguous(memory_format=torch.channels_last)
        square.data = square.data.t()
        optimizer.state[image] = {key: value * 2 for key, value in optimizer.state.pop(image).items()}
    pair.step().agree()
    assert torch.equal(abandoned, before)


@each_rule
def test_a_lazy_clone_keeps_its_values(recipe):
    pair = Pair(recipe).step()
    clone = params_of(pair.ours)[-1].detach()._lazy_clone()
    before = clone.tolist()
    pair.step().agree()
    assert clone.tolist() == before


@each_rule
def test_groups_and_schedulers_match_torch(route, recipe, recwarn):
    pair = Pair(recipe, lambda: [{"params": plain()(), "weight_decay": 0.0}, {"params": plain()(), "lr": 0.2}])
    schedulers = [torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.3], 8) for optimizer in pair.both]
    for _ in range(6):
        pair.step(1)
        for scheduler in schedulers:
            scheduler.step()
    for optimizer in pair.both:
        optimizer.add_param_group({"params": [nn.Parameter(torch.ones(3))], "maximize": True})
    pair.step().agree()
    assert not recwarn


@each_rule
def test_a_tensor_learning_rate_is_read_at_each_step(route, kernel_only, recipe):
    rate = torch.tensor(0.1)
    pair = kernel_only(Pair((recipe[0], {**recipe[1], "lr": rate}))).step()
    rate.fill_(0.01)
    pair.step().agree()


def through_a_file(value, **how):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **how)


@every_recipe
def test_state_dicts_load_in_both_directions(kernel_only, recipe):
    source, resumed = Pair(recipe).step(), Pair(recipe).step()
    for optimizer in resumed.both:
        optimizer.state.clear()
    resumed.ours.load_state_dict(through_a_file(source.stock.state_dict()))
    resumed.stock.load_state_dict(through_a_file(source.ours.state_dict()))
    kernel_only(resumed).step().agree()
    resumed.both[1] = resumed.stock = source.step().stock
    resumed.agree()


@each_rule
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copied_optimizer_goes_on_alone(kernel_only, recipe, duplicate):
    pair = Pair(recipe).step()
    original, before = pair.ours, copy.deepcopy(params_of(pair.ours))
    pair.both[0] = pair.ours = duplicate(original)
    kernel_only(pair).step().agree()
    assert all(map(torch.equal, before, params_of(original)))


@each_rule
@pytest.mark.parametrize("make", [plain(), awkward], ids=["plain", "awkward"])
def test_hooks_and_the_closure_run_once(route, recipe, make):
    optimizer, calls = Pair(recipe, make).ours, []
    optimizer.register_step_pre_hook(lambda *_: calls.append("before"))
    optimizer.register_step_post_hook(lambda *_: calls.append("after"))

    def closure():
        calls.append("closure")
        loss = sum(param.abs().sum() for param in params_of(optimizer))
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizer.step(closure) > 0
    assert calls == ["before", "closure", "after"]


@each_rule
def test_the_profiler_sees_one_step(recipe):
    optimizer = Pair(recipe).step().ours
    with torch.profiler.profile() as profile:
        optimizer.step()
    assert [event.name for event in profile.events()].count(f"Optimizer.step#{recipe[0]}.step") == 1


@each_rule
def test_a_stale_graph_raises(route, recipe):
    optimizer = Pair(recipe).step().ours
    param = params_of(optimizer)[-1]
    losses = [
        (tensor * torch.ones((), requires_grad=True)).sum() for tensor in (param, *optimizer.state[param].values())
    ]
    optimizer.step()
    for loss in losses:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@each_rule
@pytest.mark.parametrize("fused", [None, True])
def test_grad_scaler_unscales_and_skips(recipe, fused):
    pair = Pair(recipe, fused=fused)
    for optimizer in pair.both:
        scaler = torch.amp.GradScaler("cpu")
        for factor in (1, float("inf"), 2):
            optimizer.zero_grad()
            scaler.scale(factor * sum(param.square().sum() for param in params_of(optimizer))).backward()
            scaler.step(optimizer)
            scaler.update()
    pair.agree()


def sparse_if_a_matrix(param):
    return random_gradient(param).relu().to_sparse() if param.ndim == 2 else random_gradient(param)


def test_sgd_takes_sparse_gradients(route):
    Pair(("SGD", {"momentum": 0.9})).step(gradient=sparse_if_a_matrix).agree()


@each_rule
@pytest.mark.parametrize("warm", [0, 1])
def test_a_refused_sparse_gradient_changes_nothing(route, recipe, warm):
    pair = Pair(recipe, lambda: [{"params": awkward()}, {"params": plain()()}]).step(warm)
    for param in params_of(pair.ours):
        param.grad = sparse_if_a_matrix(param) if param.shape == (33, 5) else random_gradient(param)
    with pytest.raises(RuntimeError, match="sparse"):
        pair.ours.step()
    pair.agree()


@each_rule
def test_state_of_another_model_is_refused_and_changes_nothing(route, recipe):
    optimizer = Pair(recipe, plain(shapes=[(3,), (4,)])).step().ours
    optimizer.load_state_dict(Pair(recipe, plain(shapes=[(3,), (2,)])).step().stock.state_dict())
    before = copy.deepcopy((params_of(optimizer), optimizer.state_dict()["state"]))
    with pytest.raises(RuntimeError, match=r"shape \(2,\), but its parameter has \(4,\)"):
        optimizer.step()
    torch.testing.assert_close((params_of(optimizer), optimizer.state_dict()["state"]), before, rtol=0, atol=0)


class Watched(torch.Tensor):
    updates = 0

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        Watched.updates += func is torch.Tensor.add_
        return super().__torch_function__(func, types, args, kwargs)


def test_subclasses_and_other_devices_go_to_torch():
    watched, remote, local = (
        nn.Parameter(torch.ones(3).as_subclass(Watched)),
        torch.ones(3, device="meta"),
        torch.ones(3),
    )
    for params in ([watched, remote, local], [remote]):
        for param in params:
            param.grad = torch.ones_like(param)
        hl.optim.SGD(params, lr=0.5).step()
    assert (Watched.updates, watched.tolist(), local.tolist(), remote._version) == (1, [0.5] * 3, [0.5] * 3, 2)


def test_a_differentiable_step_is_differentiable():
    start, gradient = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    param = start.clone()
    param.grad = gradient
    hl.optim.SGD([param], lr=0.25, differentiable=True).step()
    param.sum().backward()
    assert gradient.grad.tolist() == [-0.25, -0.25]


@each_rule
def test_a_compiled_step_matches_torch(recipe):
    pair = Pair(recipe, plain(shapes=[(5,)]))
    pair.ours.step = torch.compile(pair.ours.step, backend="eager")
    pair.step().agree()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_each_is_torchs_optimizer_with_its_defaults_and_checks(name):
    ours, stock, params = getattr(hl.optim, name), getattr(torch.optim, name), plain()()
    assert isinstance(ours(params), stock)
    assert ours(params).state_dict() == stock(params).state_dict()
    with pytest.raises(ValueError, match="learning rate"):
        ours(params, lr=-1)


def test_the_docstring_example():
    result = doctest.testmod(hl.optim.optimizers)
    assert result.failed == 0 < result.attempted


@each_rule
def test_a_flag_may_be_none_and_an_empty_group_needs_no_options(recipe):
    pair = Pair((recipe[0], recipe[1] | {"maximize": None}))
    for optimizer in pair.both:
        optimizer.add_param_group({"params": [], "lr": None})
    pair.step().agree()


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="needs a later torch")
def test_momentum_is_as_wide_as_a_gradient_that_is_wider_than_its_parameter():
    pair = Pair(("SGD", {"momentum": 0.9}), plain(torch.bfloat16))
    for param in (*params_of(pair.ours), *params_of(pair.stock)):
        param.grad_dtype = torch.float32
    pair.step(gradient=lambda param: torch.randn(param.shape)).agree()


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_signatures_are_torchs(name):
    assert inspect.signature(getattr(hl.optim, name)) == inspect.signature(getattr(torch.optim, name))


@each_rule
def test_an_old_torch_does_all_the_work(recipe, monkeypatch):
    """Its tensors have no exchange table, like a subclass's, and its `increment_version` takes one tensor."""

    class Unreadable(nn.Parameter):
        pass

    monkeypatch.setattr(torch.autograd.graph, "increment_version", lambda tensor: tensor.data_ptr())
    pair = Pair(recipe, lambda: [Unreadable(torch.randn(5))])
    pair.step()
    assert torch.equal(*(params_of(optimizer)[0] for optimizer in pair.both))


def gradients_of(*makers):
    def make():
        torch.manual_seed(0)
        params = []
        for maker in makers:
            gradient = maker()
            params.append(nn.Parameter(torch.zeros(()) if gradient is None else torch.zeros_like(gradient)))
            params[-1].grad = gradient
        return params

    return make


def sharing_memory():
    params = gradients_of(lambda: torch.randn(9), lambda: torch.randn(9))()
    params[1].grad = params[0].grad
    return params


CLIPPED = {
    "plain": gradients_of(
        lambda: torch.randn(300, 333).T, lambda: None, lambda: torch.randn(()), lambda: torch.randn(37)
    ),
    "float64": gradients_of(lambda: torch.randn(70_001).double()),
    "mixed": gradients_of(lambda: torch.randn(9), lambda: torch.randn(9).double()),
    "bfloat16": gradients_of(lambda: torch.randn(9).bfloat16()),
    "strided": gradients_of(lambda: torch.randn(18)[::2]),
    "empty": gradients_of(lambda: torch.randn(0), lambda: torch.randn(9)),
    "none": gradients_of(lambda: None),
    "nan": gradients_of(lambda: torch.randn(9), lambda: torch.tensor(torch.nan)),
    "inf": gradients_of(lambda: torch.randn(9), lambda: torch.tensor(torch.inf)),
    "shared": sharing_memory,
    "listed twice": lambda: gradients_of(lambda: torch.randn(9))() * 2,
}


@pytest.mark.parametrize("name", CLIPPED)
@pytest.mark.parametrize(
    "options", [(0.5,), (1e9,), (torch.inf,), (0,), (0.5, 1), (torch.tensor(0.5), 2, False, True)], ids=str
)
def test_clipping_is_torchs(route, name, options):
    found = []
    for clip in (hl.optim.clip_grad_norm_, nn.utils.clip_grad_norm_):
        params = CLIPPED[name]()
        found.append((clip(iter(params), *options), [param.grad for param in params]))
    torch.testing.assert_close(*found, rtol=1e-5, atol=0, equal_nan=True)


def test_clipping_marks_the_gradients_and_refuses_nan_on_request():
    (param,) = CLIPPED["float64"]()
    version, exact = param.grad._version, param.grad.square().sum().sqrt()
    assert hl.optim.clip_grad_norm_(param, 1).item() == pytest.approx(exact.item(), rel=1e-14)
    assert param.grad._version > version
    with pytest.raises(RuntimeError, match="non-finite"):
        hl.optim.clip_grad_norm_(CLIPPED["nan"](), 1, error_if_nonfinite=True)
    assert doctest.testmod(hl.optim.clipping).failed == 0
