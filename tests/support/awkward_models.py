"""Models that a careless rewrite would break. Each takes images of 2 × 8 × 8. fixtures/tuned-*.pt name `Plain`."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

SETTINGS = {"scale": 1.0}


class Parts(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv2d(2, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.norm, self.act, self.pool = nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)


class Plain(Parts):
    def forward(self, x):
        x = F.max_pool2d(F.relu(self.a(x)), 2)
        x = self.norm(self.b(x))
        x = self.act(x)
        x = self.pool(x)
        return x.view(x.size(0), -1)


def sequential(activation=nn.ReLU, pool=None):
    return nn.Sequential(nn.Conv2d(2, 4, 3), activation(), pool or nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3))


class Residual(Parts):
    def forward(self, x):
        x = self.a(x)
        identity = x
        out = self.norm(self.b(self.act(x)))
        out += identity
        out = self.pool(F.relu(out + identity))
        return out * self.pool(identity)


class ActivationIsReadTwice(Parts):
    def forward(self, x):
        y = F.relu(self.a(x))
        return self.pool(y), y


class InPlaceThroughAnAlias(Parts):
    def forward(self, x):
        y = self.a(x)
        alias = y
        z = self.pool(F.relu(y, inplace=True))
        flat = y.flatten(1)
        flat *= 2
        return z.detach(), alias.detach(), self.a(x)


class WrittenAfterTheActivation(Parts):
    def forward(self, x):
        y = self.a(x)
        z = F.leaky_relu(y.detach())
        y.add_(5)
        y *= 2
        return self.pool(z) + self.pool(y)


class WritesOnARareBranch(Parts):
    def forward(self, x):
        pooled, leaky = self.pool(F.relu(self.a(x))), x
        leaky = F.leaky_relu(self.a(leaky))
        if len(x) == 1:
            pooled *= 2
            leaky += self.a(x)
        return pooled, leaky


class PoolsAVolume(Parts):
    def forward(self, x):
        return F.max_pool3d(F.relu(self.a(x)), 2)


class ConvolvesOnePixel(Parts):
    def forward(self, x):
        return self.b(F.max_pool3d(self.a(x), (1, 8, 8)))


class Scales(nn.Module):
    @staticmethod
    def forward(x, factor=2):
        return x * factor


class HasAStaticForward(Parts):
    def __init__(self):
        super().__init__()
        self.scale = Scales()

    def forward(self, x):
        return self.scale(self.a(x))


class ActivatesItsInput(Parts):
    def forward(self, x):
        return self.a(self.pool(self.act(x)))


class SavedForBackward(Parts):
    def forward(self, x):
        return F.relu(torch.tanh(self.a(x))) + F.relu(F.softmax(self.a(x), 1))


class Branches(Parts):
    def forward(self, x):
        y = self.a(x)
        if len(x) == 1:
            return y.view(-1)
        z = F.relu(y)
        if x.mean() > 0.5:
            z = z - y
        if self.training:
            return self.pool(z)
        return z


class ReadsPythonState(Parts):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return self.pool(F.relu(self.a(x))) * self.calls * SETTINGS["scale"] * random.random()


class Dropouts(Parts):
    def forward(self, x):
        x = F.dropout(F.relu(self.a(x)), 0.5, self.training)
        x = self.b(x)
        return self.pool(F.dropout2d(F.relu(x), 0.5, self.training)) + torch.randn_like(self.pool(x))


class Loops(Parts):
    def forward(self, x):
        first = self.a(x)
        x, kept = 0, []
        for _ in range(2):
            x = self.pool(F.leaky_relu(first)) + x
        y = self.a(first.new_ones(1, 2, 8, 8))
        while len(kept) < 2:
            y = self.b(y)
            kept.append(y)
            y = self.act(y)
        return x, *kept


class InnerScopes(Parts):
    def forward(self, x, scale=2, *rest, shift=1):
        y = self.a(x)
        later = lambda: y.view(-1) + x.sum()  # noqa: E731
        z = self.pool(F.relu(y))
        return {"z": z * scale + shift, "y": later(), "each": [F.relu(y[:, i]) for i in range(2)]}


class Inherits(Plain):
    def forward(self, x):
        return super().forward(x), self.helper(self.a(x))

    def helper(self, x):
        return self.pool(self.act(x))


class Identities(Parts):
    def __init__(self):
        super().__init__()
        self.same, self.empty, self.drop = nn.Identity(), nn.Sequential(), nn.Dropout(0.0)

    def forward(self, x):
        y = self.a(x)
        return self.act(self.same(y)), self.act(self.empty(y)), self.act(self.drop(y)), y


class SwitchesGradients(Parts):
    def forward(self, x):
        y, recording = self.a(x), torch.is_grad_enabled()
        early = self.a(x)
        owed = self.a(x)
        owed = F.relu(owed)
        torch.set_grad_enabled(False)
        early = F.relu(early)
        pooled = self.pool(owed)
        torch.set_grad_enabled(recording)
        return y, early, pooled, owed


class Catches(Parts):
    def forward(self, x):
        x = self.a(x)
        try:
            x = F.max_pool2d(F.relu(x), 100)
        except RuntimeError:
            x = x + 1
        return x


class ViewsItsGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view(-1).clone().view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient.view(-1).view_as(gradient)


class OwnAutogradFunction(Parts):
    def forward(self, x):
        return self.b(ViewsItsGradient.apply(self.a(x)))


class DifferentiatesInside(Parts):
    def forward(self, x):
        y = self.a(x)
        out = self.pool(F.elu(self.b(y)))
        if not out.requires_grad:
            return out
        return torch.autograd.grad(out.square().sum(), y, create_graph=True)[0]


class Checkpoints(Plain):
    def forward(self, x):
        y = checkpoint(self.b, F.relu(self.a(x)), use_reentrant=is_reentrant(x))
        return self.pool(F.relu(self.b(y)))


def is_reentrant(x):
    return len(x) % 2 == 0 and torch.is_grad_enabled()


class Indices(Parts):
    def forward(self, x):
        return F.max_pool2d(F.relu(self.a(x)), 2, return_indices=True)


class WindowsInThePadding(Parts):
    def forward(self, x):
        return F.max_pool2d(F.relu(self.a(x[:, :, :1, :1])), 2, 1, 1, 2).clamp(min=-9)


class Falling(nn.ReLU):
    def forward(self, x):
        return -x


class Tied(Parts):
    def __init__(self):
        super().__init__()
        self.again, self.mirror = self.b, nn.Conv2d(4, 4, 3, padding=1)
        self.mirror.weight = nn.Parameter(self.b.weight.data.transpose(2, 3))
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        self.seen += len(x)
        self.last = x = self.act(self.again(self.act(self.b(self.a(x)))))
        return self.pool(self.act(self.mirror(x))) + self.b.weight.view(-1)[0]


def subtract_one(module, inputs, output):
    return (output.view(-1) - inputs[0].view(-1).mean()).view_as(output)


def hooked(place):
    model = sequential()
    model[place].register_forward_hook(subtract_one)
    return model


def weight_normed():
    model = sequential()
    nn.utils.parametrizations.weight_norm(model[0])
    return model


class AlreadyChannelsLast(Parts):
    def __init__(self):
        super().__init__()
        self.b.to(memory_format=torch.channels_last)

    def forward(self, x):
        return self.pool(F.relu(self.b(self.a(x)))).permute(0, 2, 3, 1).view(-1)


ALL = {
    **{kind.__name__: kind for kind in (*Parts.__subclasses__(), *Plain.__subclasses__())},
    **{kind.__name__: lambda kind=kind: sequential(kind) for kind in (nn.ReLU, nn.ReLU6, nn.ELU, nn.Tanh, nn.Sigmoid)},
    **{kind.__name__: lambda kind=kind: sequential(kind) for kind in (nn.LeakyReLU, nn.GELU, nn.SiLU, Falling)},
    **{f"hook {place}": lambda place=place: hooked(place) for place in range(3)},
    "negative slope": lambda: sequential(lambda: nn.LeakyReLU(-0.5)),
    "already in place": lambda: sequential(lambda: nn.ReLU(inplace=True)),
    "average pool": lambda: sequential(pool=nn.AvgPool2d(2)),
    "overlapping pool": lambda: sequential(pool=nn.MaxPool2d(3, 2, 1)),
    "nested": lambda: nn.Sequential(nn.Sequential(*sequential()[:2]), nn.Sequential(*sequential()[2:])),
    "weight norm": weight_normed,
}
