"""Reads the task from shapes and dtypes, never from values.

The C++ core reuses a layout for every batch that fits it. So a choice here may depend only on dtypes, numbers of
axes, which axes have length 1, and the length of the column axis. Other lengths may only be checked for equality.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple

from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import Array, is_float, name_of

MOST_CLASSES = 2**31 - 1  # the kernels hold labels in int32

# An array's axis is a row axis (numbered from 0), or one of these.
COLUMN = -1  # classes, labels or outputs
UNIT = -2  # has length 1 and no meaning

Axes = tuple[int, ...]

_ONE_SHAPE = "They must have one shape; nothing is broadcast."
_TASK_USES = {"binary": "masks", "multilabel": "several labels a row", "multiclass": "one-hot or soft targets"}


class BatchKind(Enum):
    """The back ends know these by their values."""

    CLASS_SCORES = "class_scores"
    SOFT_TARGETS = "soft_targets"
    LABELS = "labels"
    BINARY_SCORES = "binary_scores"
    MULTILABEL = "multilabel"
    PAIRS = "pairs"
    VECTORS = "vectors"  # pairs of whole rows


@dataclass(frozen=True)
class Options:
    """How a metric reads a batch: its settings, and what its statistic needs."""

    metric: str  # its name, for error messages
    task: str | None = None
    num_classes: int | None = None
    axis: int = -1
    ignore_index: int | None = None
    from_logits: bool = False
    threshold: float | tuple[float, ...] = 0.5  # a tuple has one for each label, which no kernel takes
    min_score: float | tuple[float, ...] | None = None
    highest_label: int = 0  # of those that `labels` lists
    takes_soft_yes: bool = False  # a binary target may lie between 0 and 1
    tasks: tuple[str | None, ...] = ()  # that the metric allows
    floor: float = 0.0  # in a loss on class probabilities, the label's p counts as max(p, floor) + offset
    offset: float = 0.0  # both are 0, or normal float32 numbers up to 1
    # Of preds: the predicted class; or scores, of which it reads the order, the values, or the probabilities.
    needs: Literal["class", "order", "scores", "chances"] = "class"
    needs_class_scores: bool = False
    judges_top_class: bool = False  # of class scores, where of a binary score it judges "yes"
    binary_average: bool = False
    pools_labels: bool = False  # in multilabel, each label of each row is a binary row of its own
    by_output: bool = False  # the columns of (samples, outputs) are kept apart
    lists_outputs: bool = False  # and so more axes cannot be pooled into one output

    @property
    def takes_probabilities(self) -> bool:
        return self.needs == "chances" and not self.from_logits

    @property
    def takes_labels(self) -> bool:
        return self.needs == "class" and not self.needs_class_scores


class Batch(NamedTuple):
    preds: Array
    target: Array
    weight: Array | None

    @classmethod
    def of(cls, preds: Any, target: Any, weight: Any) -> Batch | None:
        """None if it is empty. That says nothing of the task: an empty list has no dtype and no class axis."""
        x = as_array(preds, "values" if target is None else "preds")
        y = x if target is None else as_array(target, "target")
        batch = cls(x, y, None if weight is None else as_array(weight, "weight"))
        if x.size or y.size:
            return batch
        if batch.weight is not None and batch.weight.size:
            raise ValueError(f"weight is {batch.weight.shape}, but {batch.describe()}. Give one weight for each row.")
        return None

    def describe(self) -> str:
        preds, target = self.preds, self.target
        return f"preds is {name_of(preds)} {preds.shape} and target is {name_of(target)} {target.shape}"


class Values(Batch):
    """A batch without a target. The values stand in for it."""

    def describe(self) -> str:
        return f"values is {name_of(self.preds)} {self.preds.shape}"


class Layout(NamedTuple):
    kind: BatchKind
    axes: tuple[Axes, Axes, Axes]  # of preds, target and weight
    row_axes: int
    columns: int  # 0 without a column axis


def read_pairs(batch: Batch, options: Options, kind: BatchKind = BatchKind.PAIRS) -> Layout:
    """A regression batch."""
    preds, target = batch.preds, batch.target
    preds_axes, target_axes = _elementwise(batch, -1, _ONE_SHAPE)
    if options.lists_outputs and max(preds.ndim, target.ndim) > 2:
        raise ValueError(f"average=None takes (samples, outputs), but {batch.describe()}. Reshape both.")
    if options.by_output and preds.ndim == target.ndim == 2:
        preds_axes = target_axes = (0, COLUMN)
    return _layout(kind, batch, preds_axes, target_axes)


def read_vectors(batch: Batch, options: Options) -> Layout:
    _elementwise(batch, -1, _ONE_SHAPE)
    if batch.preds.shape != batch.target.shape or not -batch.preds.ndim <= options.axis < batch.preds.ndim:
        raise ValueError(f"{options.metric} takes vectors along axis={options.axis}, but {batch.describe()}.")
    along = _axes(batch.preds.ndim, options.axis, COLUMN)
    return _layout(BatchKind.VECTORS, batch, along, along)


def read_classes(batch: Batch, options: Options) -> Layout:
    layout = _layout_of_classes(batch, options)
    _check_suits(layout, batch, options)
    return _pooled(layout, batch) if options.pools_labels and layout.kind == BatchKind.MULTILABEL else layout


def _pooled(layout: Layout, batch: Batch) -> Layout:
    """The labels become one more row axis, along which a row's weight repeats."""
    each = tuple(layout.row_axes if axis == COLUMN else axis for axis in layout.axes[0])
    kind = BatchKind.BINARY_SCORES if is_float(batch.preds) else BatchKind.LABELS
    return Layout(kind, (each, each, layout.axes[2]), layout.row_axes + 1, 0)


def _layout_of_classes(batch: Batch, options: Options) -> Layout:
    preds, target, axis = batch.preds, batch.target, options.axis
    has_axis = -preds.ndim <= axis < preds.ndim
    if not has_axis and (options.task == "multilabel" or preds.ndim > target.ndim):
        raise ValueError(f"axis={axis} is out of range: {batch.describe()}. Set axis to the class axis of preds.")
    if options.task == "multilabel":
        if preds.shape != target.shape or preds.ndim < 2:
            raise ValueError(f"task='multilabel' takes one shape (samples, labels) for both, but {batch.describe()}.")
        return _layout(BatchKind.MULTILABEL, batch, _axes(preds.ndim, axis, COLUMN), _axes(preds.ndim, axis, COLUMN))

    if has_axis and preds.shape[axis] != 1 and (scores := _layout_of_scores(batch, options)):
        return scores
    remedy = "Pass class scores with one axis more than target"
    if not options.needs_class_scores:
        remedy += f", or {'labels or ' * options.takes_labels}binary scores of target's shape"
    kind = BatchKind.BINARY_SCORES if is_float(preds) and options.task != "multiclass" else BatchKind.LABELS
    return _layout(kind, batch, *_elementwise(batch, axis, f"{remedy}."))


def _layout_of_scores(batch: Batch, options: Options) -> Layout | None:
    """For preds with a real class axis; None where its values pair with the target's one to one."""
    preds, target, axis = batch.preds, batch.target, options.axis
    by_class = _axes(preds.ndim, axis, COLUMN)
    labels_keep_axis = preds.ndim == target.ndim >= 2 and target.shape[axis] == 1
    if preds.ndim == target.ndim + 1 or labels_keep_axis:
        target_axes = _axes(target.ndim, axis, UNIT) if labels_keep_axis else _axes(target.ndim)
        if _row_shape(preds, by_class) != _row_shape(target, target_axes):
            raise ValueError(
                f"{batch.describe()}. With the classes on axis={axis}, target must be {_row_shape(preds, by_class)}. "
                "If the classes lie on another axis, set axis=."
            )
        if not is_float(preds):
            remedy = "Convert preds, or pass its argmax." if options.takes_labels else "Convert preds."
            raise TypeError(f"Class scores must be floats, but {batch.describe()}. {remedy}")
        return _layout(BatchKind.CLASS_SCORES, batch, by_class, target_axes)
    if not is_float(preds) or preds.ndim < 2 or options.task == "binary":
        return None
    if options.task == "multiclass":
        return _layout(BatchKind.SOFT_TARGETS, batch, by_class, by_class) if preds.shape == target.shape else None
    if target.shape == preds.shape or target.ndim > preds.ndim:
        _elementwise(batch, axis, "Class scores have one axis more than target, not fewer.")
        choices = ", or ".join(f"task={task!r} for {use}" for task, use in _TASK_USES.items() if task in options.tasks)
        raise ValueError(f"{batch.describe()}, which is ambiguous. Pass {choices or 'labels as target'}.")
    return None


def _check_suits(layout: Layout, batch: Batch, options: Options) -> None:
    kind, metric = layout.kind, options.metric
    has_class_scores = kind in (BatchKind.CLASS_SCORES, BatchKind.SOFT_TARGETS)
    has_labels = kind == BatchKind.LABELS or not is_float(batch.preds)
    lacks_classes = options.needs_class_scores and not layout.columns
    if lacks_classes or (options.needs != "class" and has_labels):
        remedy = "with its class axis, one axis more than target" if lacks_classes else "before any argmax or threshold"
        raise ValueError(
            f"{metric} needs a float score for each class, but {batch.describe()}. Pass the model's output {remedy}."
        )
    if has_class_scores and (options.threshold != 0.5 or options.min_score is not None):
        name = "threshold" if options.min_score is None else "min_score"
        raise ValueError(
            f"{name}={getattr(options, name)} applies to binary scores, but {batch.describe()}: the highest class "
            "score wins. Pass the positive class's score alone, or leave the option unset."
        )
    if has_class_scores and options.task == "binary" and options.judges_top_class:
        raise ValueError(
            f"With task='binary', {metric} takes one score a row, but {batch.describe()}. Pass the probability of "
            "'yes' alone, or leave task unset to judge each row's highest probability."
        )
    if layout.columns > MOST_CLASSES:
        raise ValueError(f"A row can have at most {MOST_CLASSES} classes, but {batch.describe()}. Check axis=.")
    if kind == BatchKind.BINARY_SCORES and options.num_classes not in (None, 2):
        raise ValueError(
            f"{batch.describe()}, which means binary scores, but num_classes={options.num_classes}. "
            + for_more_classes(options)
        )
    if layout.columns and options.num_classes not in (None, layout.columns):
        raise ValueError(
            f"num_classes={options.num_classes}, but axis={options.axis} has {layout.columns} classes: "
            f"{batch.describe()}. Correct num_classes or axis."
        )
    if kind != BatchKind.LABELS and options.highest_label >= (layout.columns or 2):
        raise ValueError(
            f"labels has {options.highest_label}, but there are {layout.columns or 2} classes, numbered from 0: "
            f"{batch.describe()}. Correct labels or axis."
        )
    if has_class_scores and layout.columns > 2 and (options.task == "binary" or options.binary_average):
        raise ValueError(f"{batch.describe()}: that is {layout.columns} classes. {why_two_classes(options)}")


def for_more_classes(options: Options) -> str:
    if options.takes_labels:
        return "For predicted labels, pass integers or task='multiclass'."
    return "For more classes, pass a score for each, with one axis more than target."


def why_two_classes(options: Options) -> str:
    if options.binary_average and options.task != "binary":
        return f"{options.metric}'s average='binary' allows two; pass average='macro', 'micro', 'weighted' or None."
    return f"task={options.task!r} allows only 0 and 1."


def _axes(ndim: int, axis: int | None = None, kind: int = UNIT) -> Axes:
    """Row axes in order, with one of another kind at `axis`."""
    if axis is None:
        return tuple(range(ndim))
    axis %= ndim
    return (*range(axis), kind, *range(axis, ndim - 1))


def _row_shape(array: Array, axes: Axes) -> tuple[int, ...]:
    return tuple(size for size, axis in zip(array.shape, axes, strict=True) if axis >= 0)


def _elementwise(batch: Batch, axis: int, remedy: str) -> tuple[Axes, Axes]:
    """Pairs two arrays of one shape. Either may have an extra axis of length 1, at `axis` or last."""
    preds, target = batch.preds, batch.target
    ndim = min(preds.ndim, target.ndim)

    def axes_of(array: Array) -> Axes:
        if array.ndim == ndim + 1:
            for extra in (axis, -1):
                if -array.ndim <= extra < array.ndim and array.shape[extra] == 1:
                    return _axes(array.ndim, extra)
        return _axes(array.ndim)

    preds_axes, target_axes = axes_of(preds), axes_of(target)
    if _row_shape(preds, preds_axes) != _row_shape(target, target_axes):
        raise ValueError(f"The shapes do not match: {batch.describe()}. {remedy}")
    return preds_axes, target_axes


def _layout(kind: BatchKind, batch: Batch, preds_axes: Axes, target_axes: Axes) -> Layout:
    rows = _row_shape(batch.preds, preds_axes)
    columns = batch.preds.shape[preds_axes.index(COLUMN)] if COLUMN in preds_axes else 0
    if COLUMN in preds_axes and columns == 0:
        raise ValueError(f"The class axis is empty: {batch.describe()}. Give each row a score for each class.")
    weight_axes = () if batch.weight is None else _weight_axes(kind, batch, batch.weight, rows, target_axes)
    return Layout(kind, (preds_axes, target_axes, weight_axes), len(rows), columns)


def _weight_axes(kind: BatchKind, batch: Batch, weight: Array, rows: tuple[int, ...], target_axes: Axes) -> Axes:
    choices = [(rows, _axes(len(rows))), ((*rows, 1), _axes(len(rows) + 1, -1))]
    if COLUMN not in target_axes or kind == BatchKind.PAIRS:
        choices.append((batch.target.shape, target_axes))
    if len(rows) >= 2 and rows[-1] == 1:
        choices.append((rows[:-1], _axes(len(rows) - 1)))  # (N,) for a target of (N, 1)
    if rows:  # one for each sample, such as an image or a sequence
        choices += [((rows[0], *[1] * units), (0, *[UNIT] * units)) for units in (0, 1, len(rows) - 1)]
    if all(size == 1 for size in rows):
        choices.append(((), ()))  # a number, for a loss of shape (1,)
    for shape, axes in choices:
        if weight.shape == shape:
            return axes
    allowed = " or ".join(dict.fromkeys(str(shape) for shape, axes in choices if UNIT not in axes))
    raise ValueError(f"weight is {weight.shape}, but must be {allowed}: {batch.describe()}. Nothing is broadcast.")
