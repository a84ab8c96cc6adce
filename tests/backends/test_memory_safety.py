"""Arrays that could make a kernel crash or read out of bounds."""

import contextlib
import mmap
import tracemalloc

import numpy as np
import pytest
from fences import fenced
from oracle import close_to
from streams import FLOATS, INTEGERS, wide

import hotloop as hl

pytestmark = pytest.mark.usefixtures("route")


def classifiers():
    top, loss = hl.TopKAccuracy(k=2), hl.CrossEntropy(from_logits=True)
    return hl.MetricSet([hl.Accuracy(), top, hl.F1(average="macro"), loss, hl.Perplexity()])


def regressors():
    return hl.MetricSet([hl.MAE(), hl.MSE(), hl.RMSE(), hl.Pearson()])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("at_end", [True, False])
def test_nothing_is_read_outside_the_arrays(dtype, at_end):
    rng = np.random.default_rng(0)
    by_class, paired, yes_no = classifiers(), regressors(), hl.F1(task="multilabel", average="micro")
    for classes in (*range(2, 20), 31, 39, 40, 41, 64, 65, 401, 2049, 2081):
        for rows in (1, 7, 8, 16, 17, 259)[: 6 if classes < 100 else 2]:
            scores, labels = rng.random((rows, classes)).astype(dtype), rng.integers(0, classes, rows)
            labels = labels.astype(INTEGERS[classes % 8] if classes < 100 else int)
            p, y = fenced(scores, at_end), fenced(labels, at_end)
            columns, yes = fenced(scores.T, at_end).T, fenced(wide(scores) > 0.3, at_end)
            paired.reset()
            yes_no.reset()
            expected = by_class(scores, labels), paired(scores, wide(scores) > 0.3), yes_no(scores, wide(scores) > 0.3)
            for view, step in ((p, 1), (p, -1), (columns, 1)):
                assert by_class(view[::step], y[::step]) == close_to(expected[0], False)
                assert paired(view[::step], yes[::step]) == close_to(expected[1], False)
                assert yes_no(view[::step], yes[::step]) == expected[2]


@pytest.mark.parametrize("classes", [2, 10, 100, 5000])
def test_zero_and_overlapping_strides(classes):
    values = np.random.default_rng(0).random(classes + 40).astype(np.float32)
    labels = np.broadcast_to(np.int64(1), 41)
    views = [
        np.broadcast_to(values[:classes], (41, classes)),
        np.broadcast_to(values[:41, None], (41, classes)),
        np.broadcast_to(values[0], (41, classes)),
        np.lib.stride_tricks.sliding_window_view(values, classes),
    ]
    for view in views:
        assert classifiers()(view, labels) == close_to(classifiers()(view.copy(), labels.copy()), False)
        assert regressors()(view, views[3]) == close_to(regressors()(view.copy(), views[3].copy()))


@pytest.mark.parametrize("dtype", [">f2", ">f4", ">f8", np.longdouble, object])
def test_dtypes_that_are_converted(dtype):
    scores, labels = np.array([[0.25, 0.75], [0.5, 0.125]]), np.array([1, 1])
    assert classifiers()(scores.astype(dtype), labels.astype(">i4")) == close_to(classifiers()(scores, labels), False)


def test_a_field_of_a_record_array():
    records = np.array([(1, 0.75, 1), (0, 0.25, 1)], [("pad", "u1"), ("score", "f4"), ("label", "i8")])
    assert hl.Accuracy()(records["score"], records["label"]) == 0.5


def test_any_nonzero_byte_is_true():
    assert hl.F1()(np.array([2, 255, 0], np.uint8).view(bool), [1, 1, 0]) == 1


@pytest.mark.parametrize("shape", [(0,), (0, 0), (0, 3), (3, 0, 2)])
def test_an_empty_batch_changes_nothing(shape):
    by_class, paired = classifiers(), regressors()
    by_class.update(np.full((2, 3), 0.25), [0, 1])
    paired.update([1, 2], [3, 5])
    before = by_class.state_dict(), paired.state_dict()
    by_class.update(np.zeros(shape), np.zeros(shape[:-1] or 0, int))
    paired.update(np.zeros(shape), np.zeros(shape))
    assert (by_class.state_dict(), paired.state_dict()) == before


def test_masked_arrays_are_never_read_through_their_mask():
    assert hl.MAE()(np.ma.array([1.0, 2.0]), np.ma.array([1.0, 3.0], mask=False)) == 0.5
    with pytest.raises(ValueError, match=r"masked.*weight="):
        hl.MAE().update(np.ma.array([1.0, 2.0], mask=[False, True]), [1.0, 3.0])


def test_many_axes():
    values = np.arange(2.0**12).reshape((2,) * 12 + (1,) * 12).T[..., ::-1]
    assert hl.MAE()(values, values.copy() + 1) == 1


def test_a_huge_label_or_class_count_allocates_nothing():
    tracemalloc.start()
    try:
        for label in (10**12, 2**31 - 2, 2**22):
            with pytest.raises(ValueError, match="num_classes"):
                hl.F1(average="macro").update([0], [label])
        assert hl.F1(average="macro", num_classes=2**31 - 1)([0, 1], [0, 1]) == 1
        with pytest.raises(ValueError, match="at most"):
            hl.Accuracy().update(np.broadcast_to(np.float16(0), (1, 2**31)), [0])
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_more_than_two_billion_values(route):
    if route == "reference":
        pytest.skip("NumPy has 64-bit indices, and would take a minute")
    # Untouched pages of zeros take no memory.
    rows, classes = 2**16 + 1, 2**15
    memory = mmap.mmap(-1, rows * classes * 2, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)  # fewer page faults
    scores = np.frombuffer(memory, "f2").reshape(rows, classes)
    scores[-1, -1] = 1
    assert hl.Accuracy()(scores, np.full(rows, classes - 1)) == 1 / rows
    flat = scores.reshape(-1).view(np.uint8)[1::2]
    assert hl.MAE()(flat, np.broadcast_to(np.uint8(0), flat.shape)) == flat[-1] / flat.size
    labels = scores.reshape(-1).view(np.uint16)
    accuracy = hl.Accuracy()
    accuracy.update(labels, labels)
    assert accuracy.state_dict()["state"]["hits"] == labels.size > 2**31
