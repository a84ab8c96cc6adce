"""Every exact rewrite is forced onto awkward models, with no check to catch it, and must still be right."""

import copy
import functools
import gc
import weakref

import awkward_models as models
import pytest
import torch
import torch.nn.functional as F
from forced_rewrites import NAMES, ROUNDING, agree, images, observe, pair, rewriting, saved_and_loaded, uses
from places import FIXTURES
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from hotloop.tuning.copying import duplicate
from hotloop.tuning.install import install, restore


@pytest.mark.parametrize("name", models.ALL)
def test_awkward_models_stay_right(name):
    stock, tuned = pair(models.ALL[name])
    for training in (True, False):
        for batch in (images(), images(1), images(2) + 3, images().to(memory_format=torch.channels_last)):
            try:
                observe(duplicate(stock).train(training), batch)
            except RuntimeError:
                assert not batch.is_contiguous()  # `.view` fails on the stock model too
                continue
            agree(stock.train(training), tuned.train(training), batch)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            agree(stock, tuned, images())


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "LeakyReLU", "Tanh", "overlapping pool"])
def test_ties_in_a_pooling_window_send_the_gradient_where_it_went(name):
    stock, tuned = pair(models.ALL[name])
    for model in (stock, tuned):
        torch.manual_seed(0)
        model[0].weight.data.random_(-1, 2)
        model[0].bias.data.zero_()
    agree(stock, tuned, torch.randint(-2, 3, (16, 2, 8, 8)).float())
    agree(stock, tuned, torch.zeros(2, 2, 8, 8).float())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Plain", {"convolution": 2, "BatchNorm": 1, "max-pooling": 4}),
        ("Residual", {"convolution": 2, "BatchNorm": 2, "max-pooling": 3}),
        ("ActivationIsReadTwice", {"convolution": 1, "max-pooling": 1}),
        ("Catches", {"convolution": 1}),
        ("ReLU", {"convolution": 1, "max-pooling": 2, "matmul": 1}),
    ],
)
def test_a_chain_is_fused_only_where_no_link_can_be_seen(name, expected):
    assert uses(lambda: pair(models.ALL[name])[1](images())) == expected


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, way):
        if way == "in place":
            context.mark_dirty(x)
            return x.mul_(2)
        context.save_for_backward(x)
        return torch.from_numpy(x.numpy() * len(x.tolist())) if way == "numpy" else torch.ones(x.shape)

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0] if context.saved_tensors else 3), None


def scripted(x):
    return torch.jit.CompilationUnit("def f(x):\n  return x.sin()\n").f(x)


def keeps_its_gradient(link, x):
    out = (link * x).sum()
    return torch.autograd.grad(out, link, create_graph=True)[0] + out


def through_grad(x):
    return torch.func.grad(lambda row: row.sin().sum())(torch.ones(4)) * x


def selectively(function, x):
    contexts = functools.partial(
        create_selective_checkpoint_contexts, [torch.ops.aten.mul.Tensor, torch.ops.aten.silu.default]
    )
    return checkpoint(function, x, use_reentrant=False, context_fn=contexts)


class Tagged(torch.Tensor):
    pass


ESCAPES = {
    "an autograd function": lambda link, x: Doubled.apply(link, "numpy") * link,
    "one that only saves it": lambda link, x: Doubled.apply(link, "save") + link * x,
    "one that writes to it": lambda link, x: Doubled.apply(link, "in place") * link,
    "TorchScript": lambda link, x: scripted(link) + link * x,
    "autograd.grad": keeps_its_gradient,
    "a list of tensors": lambda link, x: torch.cat([link, link * x]),
    "a write to the input": lambda link, x: (x.detach().numpy().fill(2), link * x)[1].detach() + x,
    "no_grad": lambda link, x: torch.no_grad()(lambda: link * x)() + link,
    "inference_mode": lambda link, x: torch.inference_mode()(lambda: link.sum().item())() * link,
    "a checkpoint": lambda link, x: checkpoint(lambda a: a * link, link * x, use_reentrant=False),
    "a reentrant checkpoint": lambda link, x: checkpoint(torch.mul, link, x, use_reentrant=True),
    "vmap": lambda link, x: torch.vmap(lambda row: F.silu(row) * link)(x),
    "printing and copying": lambda link, x: len(repr(link.detach())) * link + copy.deepcopy(link.data),
    "a transform around a chain": lambda link, x: through_grad(link * x),
    "a selective checkpoint": lambda link, x: selectively(lambda a: (a * a).sin() * a, link * x),
    "a compiled function": lambda link, x: torch.compile(lambda a: a.sin() * a, backend="aot_eager")(link * x),
    "a subclass": lambda link, x: link.as_subclass(Tagged).as_subclass(torch.Tensor) * link,
    "an inference tensor": lambda link, x: link + (0.5 * x).detach() + torch.inference_mode()(torch.ones)(3, 4),
    "nothing": lambda link, x: link,
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_a_result_that_was_put_off_is_right_wherever_it_goes(escape):
    def run(leaf):
        x = leaf * 3
        return ESCAPES[escape](F.silu(x), x)

    leaves = [torch.linspace(-1, 1, 12).view(3, 4).requires_grad_() for _ in range(2)]
    with rewriting():
        found = run(leaves[0])
    expected = run(leaves[1])
    assert type(found) is torch.Tensor
    for out in (found, expected):
        out.square().sum().backward()
    torch.testing.assert_close((found, leaves[0].grad), (expected, leaves[1].grad), **ROUNDING)


def test_a_write_that_cannot_be_seen_is_an_error_and_not_a_wrong_number():
    write = torch.jit.CompilationUnit("def f(x):\n  return x.add_(1)\n").f
    x = torch.ones(4, requires_grad=True) * 1
    with pytest.raises((RuntimeError, SystemError)) as caught, rewriting():  # TorchScript may wrap it
        _ = F.silu(x), write(x)
    assert "train the stock model" in str(caught.value.__cause__ or caught.value)


def test_hooks_see_the_gradient_of_every_tensor_that_they_keep():
    def gradients(model):
        kept = []
        for layer in (model.norm, model.act):
            layer.register_forward_hook(lambda _, __, out: kept.append(out))
        model.norm.register_full_backward_hook(lambda _, __, out: kept.append(out[0]))
        loss = model(batch).square().sum()
        return torch.autograd.grad(loss, [*kept, model.a.weight]), kept

    batch = images()
    torch.testing.assert_close(*map(gradients, pair(models.Plain)), **ROUNDING)


def test_a_step_leaves_no_cycle_that_holds_its_tensors():
    model, seen = pair(models.Residual)[1], []
    for layer in model.children():
        layer.register_forward_hook(lambda _, __, out: seen.append(weakref.ref(out)))
    gc.disable()
    try:
        model(images()).sum().backward()
        assert seen
        assert not any(each() is not None for each in seen)
    finally:
        gc.enable()


def test_an_error_in_the_model_leaves_no_mode_behind():
    with pytest.raises(RuntimeError, match="channels"):
        pair(models.Plain)[1](torch.ones(1, 5, 8, 8))
    assert not torch.overrides._get_current_function_mode_stack()


def test_autocast_is_followed_and_a_changed_weight_is_noticed():
    stock, tuned = pair(models.sequential)
    batch = images()
    with torch.autocast("cpu"):
        assert torch.equal(tuned(batch), stock(batch))
    loss = tuned(batch).sum()
    nn.init.zeros_(tuned[4].weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).requires_grad_(
            False
        )
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")

    def forward(self, x):
        x, padding = x.flatten(1, 2), torch.arange(16) > torch.arange(len(x))[:, None] + 9
        return self.layer(self.frozen.eval()(x.detach(), src_key_padding_mask=padding) + x)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_torchs_composite_modules_are_rewritten_and_keep_their_eval_path():
    stock, tuned = pair(Padded)
    agree(stock, tuned, images())
    assert uses(lambda: tuned(images())) == {"matmul": 4, "attention": 1, "dropout": 3, "GELU": 1}


def test_logits_that_are_marked_for_an_outside_loss_act_as_plain_tensors():
    stock, tuned = pair(lambda: nn.Linear(8, 70))
    batch, labels = images(), torch.randint(70, (3, 2, 7))

    def loss(model):
        return F.cross_entropy(model(batch)[:, :, 1:].permute(0, 3, 1, 2), labels)

    assert "cross-entropy outside the model" in uses(lambda: loss(tuned))
    torch.testing.assert_close(*(torch.autograd.grad(loss(model), model.weight) for model in (stock, tuned)))
    assert type(tuned(batch) + 1) is type(saved_and_loaded(tuned(batch))) is type(loss(tuned)) is torch.Tensor
    assert repr(tuned(batch)).startswith("tensor(")
    assert type(tuned(batch) * torch.ones(70).as_subclass(Tagged)) is Tagged
    compiled = torch.compile(lambda out: F.cross_entropy(out[:, :, 1:].permute(0, 3, 1, 2), labels), backend="eager")
    torch.testing.assert_close(compiled(tuned(batch)), loss(stock))


def writes_to_logits(x, write):
    logits = x.flatten(1) * 1
    loss = F.cross_entropy(logits, torch.arange(len(x)))
    write(logits)
    return loss


def writes_to_a_mask(x):
    query, mask = x * 1, torch.zeros(8, 8)
    out = F.scaled_dot_product_attention(query, query, x, mask, dropout_p=0.1)
    mask[0, 1:], query[0] = -9, 0
    return out


def normalizes_twice(x):
    norm = nn.BatchNorm2d(2)
    return norm(x.contiguous(memory_format=torch.channels_last)) + norm(x)


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(writes_to_logits, write=lambda logits: logits.div_(2)),
        functools.partial(writes_to_logits, write=lambda logits: logits.data.div_(2)),
        functools.partial(writes_to_logits, write=lambda logits: logits.detach().numpy().fill(0)),
        lambda x: F.relu6(F.batch_norm(x, None, None, training=True)).sub_(1),
        writes_to_a_mask,
        normalizes_twice,
    ],
)
def test_what_torch_does_not_save_may_be_written_before_the_backward_pass(function):
    stock, tuned = pair(lambda: Calls(function))
    agree(stock, tuned, images())


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_cross_entropy_makes_no_copy_of_the_logits():
    logits = torch.randn(9, 100, requires_grad=True) * 1
    address = logits.const_data_ptr()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: (saved.append(x), x)[1], lambda x: x), rewriting():
        saved = []
        loss = F.cross_entropy(logits, torch.arange(9))
    loss.backward()
    assert [x.const_data_ptr() for x in (logits, *saved) if x.shape == logits.shape] == [address] * 2


def test_later_changes_to_the_model_are_followed():
    stock, tuned = pair(models.Plain)
    changes = [
        lambda model: model.act.register_forward_hook(models.subtract_one),
        lambda model: setattr(model, "act", nn.LeakyReLU(0.3)),
        lambda model: setattr(model.act, "negative_slope", -1),
        lambda model: setattr(model.a, "forward", lambda x: x.repeat(1, 2, 1, 1)),
        lambda model: model.b.requires_grad_(False),
    ]
    for change in changes:
        change(stock), change(tuned)
        agree(stock, tuned, images())


def test_code_that_is_reloaded_in_place_is_followed(monkeypatch):
    stock, tuned = pair(models.Plain)
    agree(stock, tuned, images())
    monkeypatch.setattr(models.Plain.forward, "__code__", models.Residual.forward.__code__)
    agree(stock, tuned, images())


def test_a_global_hook_sees_every_module():
    calls = []
    with nn.modules.module.register_module_forward_hook(lambda module, _, out: calls.append(out.clone())):
        batch = images()
        for model in pair(models.ALL["nested"]):
            model(batch)
    torch.testing.assert_close(calls[:8], calls[8:], **ROUNDING)


def test_an_unbatched_image_works():
    agree(*pair(lambda: models.sequential()[:3]), images()[0])


def test_transforms_and_tracers_work():
    stock, tuned = pair(models.sequential)
    batch = images()
    torch.testing.assert_close(torch.vmap(tuned)(batch[:, None])[:, 0], stock(batch))
    torch.testing.assert_close(torch.compile(tuned, backend="eager", fullgraph=True)(batch), stock(batch))
    torch.testing.assert_close(torch.fx.symbolic_trace(tuned)(batch), stock(batch))
    torch.testing.assert_close(torch.jit.script(tuned)(batch), stock(batch))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(batch, images())
        torch.testing.assert_close(*(torch.autograd.forward_ad.unpack_dual(model(dual)) for model in (stock, tuned)))


@pytest.mark.parametrize("name", ["Plain", "nested", "Inherits", "hook 1"])
@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_still_tuned_and_stands_alone(name, clone):
    stock, tuned = pair(models.ALL[name])
    twin = clone(tuned)
    for param in tuned.parameters():
        param.data.zero_()
    agree(stock, twin, images())
    assert isinstance(twin, type(stock))
    assert repr(twin) == repr(stock)
    assert "convolution" in uses(lambda: twin(images()))


def test_state_dicts_load_in_both_directions():
    stock, tuned = pair(models.Plain)
    for source, receiver in ((stock, tuned), (tuned, stock)):
        nn.init.normal_(source.a.weight)
        receiver.load_state_dict(source.state_dict())
        agree(stock, tuned, images())
    assert all(value.is_contiguous() for value in tuned.state_dict().values())


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_saved_in_any_format_opens_and_is_still_tuned(version):
    tuned, stock = torch.load(FIXTURES / f"tuned-v{version}.pt", weights_only=False).float(), models.Plain()
    stock.load_state_dict(tuned.state_dict())
    agree(stock, tuned, images())
    assert {"convolution", "max-pooling"} <= uses(lambda: tuned(images())).keys()


def test_a_format_1_module_whose_only_rewrite_is_gone_is_the_stock_one():
    assert type(restore(1, models.Plain, ("in-place activations",))) is models.Plain


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade hotloop"):
        restore(3, models.Plain, ())


def test_a_tuned_model_within_another_keeps_its_own_rewrites():
    stock, tuned = pair(lambda: nn.Sequential(models.Plain(), nn.Linear(16, 3)), ["matmul"])
    install(tuned[0], [name for name in NAMES if name != "BatchNorm"])
    agree(stock, tuned, images())
    assert uses(lambda: tuned(images())).keys() == {"matmul", "convolution", "max-pooling"}
