"""What the Triton back end must do beyond the property tests: on a GPU if there is one, and else in the interpreter."""

import copy
import math
import pickle
import threading
from fractions import Fraction

import numpy as np
import pytest
from bad_batches import BAD_BATCHES
from every_metric import ARRAY_FAMILIES, FAMILIES, Bias, assert_values
from routes import DEVICE, on_device
from scipy import special
from sklearn import metrics as sk
from streams import BFLOAT16

import hotloop as hl

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from hotloop.backends.triton import devices  # noqa: E402
from hotloop.backends.triton.totals import DeviceTotals  # noqa: E402

pytestmark = [pytest.mark.triton, pytest.mark.usefixtures("triton")]

RNG = np.random.default_rng(0)
SCORES = special.softmax(RNG.normal(size=(40, 3)), 1).astype(np.float32)
LABELS = RNG.integers(0, 3, 40)


def tensors(*arrays):
    return [torch.as_tensor(array, device=DEVICE) for array in arrays]


def on_the_host(monkeypatch, make):
    with monkeypatch.context() as patch:
        patch.setenv("HOTLOOP_BACKEND", "cpu")
        return make()


def without_custom(family):
    return lambda: hl.MetricSet({name: metric for name, metric in family().items() if not isinstance(metric, Bias)})


@pytest.fixture
def launches(monkeypatch):
    """The name of each kernel launched."""
    names, kind = [], type(devices.device_at(torch.zeros(1, device=DEVICE).device))
    load = kind.load

    def counting(self, kernel, *rest):
        def bound(*sizes):
            launch = loaded(*sizes)
            return lambda *arguments: (names.append(kernel.__name__), launch(*arguments))

        loaded = load(self, kernel, *rest)
        return bound

    monkeypatch.setattr(kind, "load", counting)
    return names


class Operations(torch.utils._python_dispatch.TorchDispatchMode):
    """Records each torch operation with the size of its result."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.seen.append((function.__name__.partition(".")[0], getattr(result, "nbytes", 0)))
        return result


class TestUpdate:
    @pytest.mark.parametrize("family", ARRAY_FAMILIES)
    def test_a_whole_set_takes_two_launches_and_no_other_work(self, family, launches):
        metric, batch = without_custom(family)(), tensors(*FAMILIES[family](SCORES, LABELS))
        metric.update(*batch)
        launches.clear()
        with Operations() as operations:
            metric.update(*batch)
        assert launches == ["scan", "commit"]
        assert {name for name, _ in operations.seen} <= {"empty"}

    @pytest.mark.parametrize("family", ARRAY_FAMILIES)
    def test_every_metric_has_the_value_that_it_has_on_the_host(self, family, monkeypatch):
        metric, host = without_custom(family)(), on_the_host(monkeypatch, without_custom(family))
        for rows in slice(25), slice(25, None):
            batch = FAMILIES[family](SCORES[rows], LABELS[rows])
            metric.update(*tensors(*batch))
            host.update(*batch)
        assert metric.compute_flat() == pytest.approx(host.compute_flat(), 1e-6)

    def test_members_with_other_settings_share_the_two_launches(self, launches):
        metric = hl.MetricSet({f"without {label}": hl.Accuracy(ignore_index=label) for label in range(3)})
        metric.update(*tensors(SCORES, LABELS))
        assert launches == ["scan", "commit"]
        right = [np.mean((SCORES.argmax(1) == LABELS)[label != LABELS]) for label in range(3)]
        assert list(metric.compute().values()) == right

    @pytest.mark.parametrize("make", [lambda: hl.Perplexity(from_logits=True), hl.R2], ids=["rows", "columns"])
    def test_nothing_of_the_inputs_size_is_allocated(self, make):
        metric, preds = make(), torch.rand(640, 129, device=DEVICE)[:, 1:]
        target = preds + 1 if isinstance(metric, hl.R2) else preds.argmax(1)
        metric.update(preds, target)
        with Operations() as operations:
            metric.update(preds, target)
        assert sum(size for _, size in operations.seen) < preds.nbytes / 10

    def test_a_weight_that_is_a_python_number_is_not_copied(self):
        mean, (loss,) = hl.Mean(), tensors(np.float32(2))
        mean.update(loss, weight=3)
        with Operations() as operations:
            mean.update(loss, weight=0.5)
            mean.update(loss, weight=0)
        mean.update(loss * 4, weight=0.5)
        assert operations.seen == []
        assert mean.compute() == 11 / 4

    def test_host_arrays_lists_and_unusual_tensors_join_a_batch(self):
        right = sk.accuracy_score(LABELS, SCORES.argmax(1))
        (scores,) = tensors(SCORES)
        for preds in scores.clone().requires_grad_(), torch.nn.Parameter(scores), torch._neg_view(-scores):
            for target in LABELS, LABELS.tolist(), torch.from_numpy(LABELS):
                assert hl.Accuracy()(preds, target) == right

    def test_a_planned_shape_still_refuses_freed_storage(self):
        metric, (values,) = hl.Mean(), tensors(np.ones(8))
        metric.update(values.clone()[2:])
        freed = values.clone()[2:]
        freed.untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="storage was freed"):
            metric.update(freed)

    @pytest.mark.slow
    def test_offsets_beyond_32_bits(self):
        memory = torch.empty(2**32 + 2**20, dtype=torch.float16, device=DEVICE)  # few pages are touched
        target = torch.tensor([2, 0, 1], device=DEVICE)
        for strides in (2**31, 1), (1, 2**31):
            scores = memory.as_strided((3, 3), strides).copy_(torch.eye(3)[[2, 0, 0]])
            assert hl.Accuracy()(scores, target) == 2 / 3
            assert hl.MAE(average=None)(scores, scores.T).tolist() == [1 / 3, 1 / 3, 0]

    def test_an_interrupt_between_the_launches_leaves_no_trace(self):
        metric, batch = hl.ConfusionMatrix(), tensors(SCORES, LABELS)
        metric.update(*batch)
        (found,) = metric._feed.gpu.plans.values()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(found.launches, "_commit", None)
            with pytest.raises(TypeError):
                metric.update(*batch)
        metric.update(*batch)
        assert (metric.compute() == 2 * sk.confusion_matrix(LABELS, SCORES.argmax(1))).all()

    def test_a_varying_number_of_classes_shares_its_memory_and_kernels(self):
        metric, seen = hl.MetricSet([hl.Accuracy(), hl.Recall(average=None)]), []
        for classes in 12, 5, 9:
            seen.append(classes - 1)
            metric.update(*tensors(np.eye(classes)[-1:], seen[-1:]))
        assert len(metric._feed.gpu.workspaces) == 1
        assert metric.compute()["Recall"].tolist() == [label in seen for label in range(12)]
        metric.update(*tensors(np.eye(7)[:1], [7]))
        with pytest.raises(ValueError, match=r"outside 0 to 6\. preds has 7 classes"):
            metric.compute()

    def test_kept_rows_leave_the_device_past_a_limit(self, monkeypatch):
        monkeypatch.setattr("hotloop.backends.triton.workspace.MOST_KEPT_BYTES", 400)
        metric = hl.AUROC()
        for rows in np.split(np.arange(40), 4):
            metric.update(*tensors(SCORES[rows, 0], LABELS[rows] > 0))
        assert len(metric._accumulators[0].totals[DeviceTotals].batches) == 1
        assert metric.compute() == pytest.approx(sk.roc_auc_score(LABELS > 0, SCORES[:, 0]))

    @pytest.mark.parametrize("make", [hl.Sum, lambda: hl.Window(hl.Sum(), 2)], ids=["plain", "window"])
    def test_it_goes_on_while_another_thread_waits_for_a_read(self, make, monkeypatch):
        def update_meanwhile(tensor):
            thread = threading.Thread(target=metric.update, args=tensors(4.0), daemon=True)
            thread.start()
            thread.join(30)
            assert not thread.is_alive()
            return cpu(tensor)

        metric, cpu = make(), torch.Tensor.cpu
        metric.update(*tensors(1.0))
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "cpu", update_meanwhile)
            assert metric.compute() == 1
        assert metric.compute() == 5

    def test_threads_lose_no_batch(self):
        metric, (values,) = hl.Sum(), tensors(np.ones(5))
        threads = [threading.Thread(target=lambda: [metric.update(values) for _ in range(3)]) for _ in range(3)]
        for step in "start", "join":
            for thread in threads:
                getattr(thread, step)()
        assert metric.compute() == 45


@pytest.mark.filterwarnings("ignore:.*held NaN")
class TestEdges:
    @pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32], ids=lambda dtype: np.dtype(dtype).name)
    @pytest.mark.parametrize("classes", [2, 70, 33_001])
    def test_ties_masks_infinities_and_nan_row_by_row(self, dtype, classes, monkeypatch):
        def make():
            members = hl.Accuracy(), hl.MRR(), hl.F1(average="macro"), hl.CrossEntropy(from_logits=True)
            return hl.Window(hl.MetricSet(members), 1)

        last, middle = classes - 1, classes // 2
        rows = [({}, middle), ({0: 1, last: 1}, last), ({middle: -math.inf}, middle), ({0: math.inf, last: 90}, 0)]
        rows += [({last: math.nan}, 0), ({middle: math.nan}, middle), ({last: math.inf, 0: 90}, 0)]
        rows += [({...: -math.inf}, last), ({...: -math.inf, last: -3e4}, last)]
        metric, host = make(), on_the_host(monkeypatch, make)
        for values, label in rows:
            logits = np.zeros((1, classes + 1), dtype)[:, 1:]  # not aligned
            for place, value in values.items():
                logits[0, place] = value
            expected = host(logits, [label])
            assert metric(on_device(logits), [label]) == pytest.approx(expected, 1e-6, 1e-6, nan_ok=True), values

    def test_a_vocabulary_of_256k(self):
        logits = np.random.default_rng(0).normal(size=(2, 2**18)).astype(BFLOAT16)
        labels, wide = [int(logits[0].argmax()), 2**18 - 1], logits.astype(np.float64)
        members = hl.Perplexity(from_logits=True), hl.Recall(average=None)
        values = hl.MetricSet(members)(on_device(logits), labels)
        assert values["Perplexity"] == pytest.approx(np.exp(-special.log_softmax(wide, 1)[[0, 1], labels].mean()), 1e-6)
        assert values["Recall"].nonzero()[0].tolist() == labels[:1]

    def test_a_small_loss_keeps_its_digits(self):
        assert hl.CrossEntropy(from_logits=True)(*tensors([[30.0, 0]], [0])) == pytest.approx(math.exp(-30), 1e-5)

    @pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64], ids=lambda dtype: dtype.__name__)
    def test_a_weighted_table_holds_every_weight_exactly_in_any_order(self, dtype):
        info = np.iinfo(dtype) if dtype is np.int64 else np.finfo(dtype)
        least, most = getattr(info, "smallest_subnormal", 1), min(float(info.max) / 2, 1e100)
        labels = np.r_[0, 1, np.full(300, 2)]
        weight = np.r_[least, most, np.exp(np.random.default_rng(0).uniform(0, 10, 300))].astype(dtype)
        order = np.random.default_rng(0).permutation(len(labels))
        one, other = (
            hl.ConfusionMatrix(num_classes=3)(*tensors(labels[rows], labels[rows]), weight=weight[rows]).diagonal()
            for rows in (slice(None), order)
        )
        assert one[:2].tolist() == weight[:2].tolist()
        assert [one[2], other[2]] == pytest.approx([sum(map(Fraction, weight[2:].tolist()))] * 2, 5e-16)

    @pytest.mark.parametrize("make", [hl.Max, hl.Min, hl.Mean])
    def test_nan_stays_unless_it_has_no_weight(self, make):
        values, weight = tensors([-3.0, math.nan], [1, 0])
        assert make()(values, weight=weight) == -3
        assert math.isnan(make()(values))
        assert math.isnan(make()(values, weight=weight * 0))

    def test_a_nan_spoils_the_metrics_of_probabilities(self):
        for scores, from_logits in ([[0.5, math.nan, 0.5]], False), ([[0, math.inf, 0]], True), ([math.nan], False):
            members = [make(from_logits=from_logits) for make in (hl.ECE, hl.Brier)]
            values = hl.MetricSet([*members, hl.AUROC(bins=4, from_logits=from_logits)])(*tensors(scores, [0]))
            assert np.isnan(list(values.values())).all()

    def test_moments_keep_their_digits_at_a_large_mean(self):
        x, y = np.random.default_rng(0).integers(0, 100, (2, 9000))
        assert hl.R2()(*tensors(x + 1e13, y + 1e13)) == pytest.approx(sk.r2_score(y, x), 1e-10)

    def test_one_members_labels_do_not_lengthen_anothers_result(self):
        members = {"some": hl.Recall(average=None, ignore_index=9), "all": hl.Recall(average=None)}
        values = hl.MetricSet(members)(*tensors([0, 2, 1], [0, 2, 9]))
        assert [len(values["some"]), len(values["all"])] == [3, 10]


class TestBadValues:
    @pytest.mark.parametrize(("make", "options", "batch", "message"), BAD_BATCHES)
    def test_they_are_explained_as_on_the_host(self, make, options, batch, message):
        def update_and_compute():
            metric.update(*batch[:2], weight=batch[2] if len(batch) > 2 else None)
            metric.compute()

        metric = make(**options)
        before = metric.state_dict()
        with pytest.raises((ValueError, TypeError), match=message):
            update_and_compute()
        metric.forget_bad_batches()
        assert metric.state_dict() == before

    def test_they_are_raised_by_every_reader_and_cost_only_their_batch(self):
        def make():
            members = hl.Accuracy(), hl.ConfusionMatrix(), hl.AUROC(), hl.CrossEntropy(), hl.Window(hl.Brier(), 9)
            return hl.MetricSet(members)

        metric, clean = make(), make()
        for labels in LABELS, np.r_[LABELS[2:], -100, 2**40], LABELS, np.r_[3, LABELS[1:]]:
            metric.update(*tensors(SCORES, labels))
        readers = [metric.compute, metric.compute, metric.state_dict, lambda: clean.merge(metric)]
        for read in *readers, lambda: pickle.dumps(metric), *(member.compute for member in metric.values()):
            with pytest.raises(ValueError, match=r"(?s)label 1099511627776.*3 bad values in 2 batches.*forget_bad"):
                read()
        metric.forget_bad_batches()
        for _ in range(2):
            clean.update(*tensors(SCORES, LABELS))
        np.testing.assert_equal(metric.compute(), clean.compute())

    def test_they_fix_no_width(self):
        metric, (two, three, weight) = hl.RMSE(), tensors(np.ones((1, 2)), np.ones((1, 3)), [-1])
        metric.update(three, three, weight=weight)
        metric.forget_bad_batches()
        assert metric(two, two) == 0

    def test_a_call_raises_at_once_and_leaves_nothing_to_raise(self):
        metric = hl.F1(average="macro")
        with pytest.raises(ValueError, match="ignore_index=-100"):
            metric(*tensors(SCORES[:2], [1, -100]))
        assert metric(*tensors(SCORES, SCORES.argmax(1))) == metric.compute() == 1

    def test_one_that_has_left_a_window_is_still_raised(self):
        window = hl.Window(hl.Accuracy(), 1)
        for labels in LABELS + 1, LABELS, LABELS:
            window.update(*tensors(SCORES, labels))
        with pytest.raises(ValueError, match="label 3"):
            window.compute()
        window.reset()
        assert math.isnan(window.compute())


class TestState:
    def test_compute_makes_one_small_transfer_for_a_set(self, monkeypatch):
        metric = hl.MetricSet([hl.Accuracy(), hl.F1(average="macro"), hl.CrossEntropy(), hl.ECE()])
        for _ in range(3):
            metric.update(*tensors(SCORES, LABELS))
        metric.compute()  # the first also fetches some rows, to look for ties
        sizes, cpu = [], torch.Tensor.cpu
        monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: (sizes.append(tensor.nbytes), cpu(tensor))[1])
        assert metric.compute() == metric.compute()
        assert len(sizes) == 2
        assert max(sizes) < 2000

    @pytest.mark.parametrize("family", ARRAY_FAMILIES)
    def test_it_merges_with_batches_from_the_host_and_is_stored(self, family, monkeypatch):
        """A CustomMetric takes its set's batches through NumPy."""
        metric, host = family(), on_the_host(monkeypatch, family)
        metric.update(*tensors(*FAMILIES[family](SCORES[:25], LABELS[:25])))
        host.update(*FAMILIES[family](SCORES[25:], LABELS[25:]))
        host.merge(copy.deepcopy(metric))
        monkeypatch.undo()
        assert_values(host.compute(), family, SCORES, LABELS, rel=1e-6)

    def test_running_totals_are_set_aside_so_that_long_streams_keep_their_digits(self, monkeypatch):
        monkeypatch.setattr("hotloop.backends.triton.workspace.MOST_ADDITIONS", 2)
        total, metric = hl.Sum(), hl.MetricSet([hl.F1(average="macro"), hl.CrossEntropy(), hl.Window(hl.Accuracy(), 2)])
        for value in 2.0**53, 0.0, 1.0, 1.0, -(2.0**53), 0.0:  # one running total would lose the ones
            total.update(*tensors(value))
        assert total.compute() == 2
        for rows in np.array_split(np.arange(len(LABELS)), 3):
            metric.update(*tensors(SCORES[rows], LABELS[rows]))
        metric.update(*tensors(SCORES[rows], LABELS[rows] + 9))
        with pytest.raises(ValueError, match="1 batch"):
            metric.compute()
        metric.forget_bad_batches()
        assert metric["F1"].compute() == pytest.approx(sk.f1_score(LABELS, SCORES.argmax(1), average="macro"), 1e-12)
        assert metric["CrossEntropy"].compute() == pytest.approx(sk.log_loss(LABELS, SCORES), 1e-6)

    @pytest.mark.parametrize(
        ("batch", "message"),
        [((np.zeros((30, 9)), np.zeros(30, int)), "tied"), ((np.eye(3, dtype=int),) * 2, "one-hot")],
    )
    def test_a_doubtful_batch_is_told_of_by_the_first_read(self, batch, message, recwarn):
        metric = hl.Accuracy()
        metric.update(*tensors(*batch))
        assert not recwarn
        assert metric.compute() == metric.compute() == 1
        assert [message in str(each.message) for each in recwarn] == [True]

    def test_brier_keeps_to_one_scale(self):
        metric = hl.Brier()
        metric.update(*tensors(SCORES, LABELS))
        with pytest.raises(ValueError, match="half the scale"):
            copy.deepcopy(metric).update(*tensors([0.5], [1]))

    def test_a_member_is_reset_and_fed_on_its_own(self):
        metric = hl.MetricSet([hl.Precision(average="micro"), hl.Recall(average="micro")])
        with torch.inference_mode():
            metric.update(*tensors([0, 1, 2, 2], [0, 1, 1, 1]))
        metric["Recall"].reset()
        metric["Recall"].update(*tensors([2], [2]))
        metric.update(*tensors([0, 1, 2, 2], [0, 1, 2, 1]))
        assert metric.compute() == {"Precision": 5 / 8, "Recall": 4 / 5}

    def test_a_window_keeps_its_order_across_reads_and_calls(self):
        window, seen = hl.Window(hl.Sum(), 3), []
        for step, how in enumerate("uuuuucuruucu"):
            seen.append(2.0**step)
            (window if how == "c" else window.update)(*tensors(seen[-1]))
            assert how == "u" or window.compute() == sum(seen[-3:])
        assert window.compute() == sum(seen[-3:])

    @pytest.mark.parametrize("make", [hl.RMSE, lambda: hl.Window(hl.RMSE(), 4)], ids=["plain", "window"])
    def test_the_number_of_columns_is_fixed_until_reset(self, make, monkeypatch):
        metric, host = make(), on_the_host(monkeypatch, make)
        two, three = tensors(np.ones((4, 2)), np.ones((4, 3)))
        host.update(np.ones((4, 3)), np.ones((4, 3)))
        for _ in range(2):  # the second time, both shapes have a plan
            metric.update(two, two)
            for attempt in lambda: metric.update(three, three), lambda: metric.merge(host):
                with pytest.raises(ValueError, match=r"rows of 2 .* now gets 3"):
                    attempt()
            metric.reset()
            metric.update(three, three + 1)
            assert metric.compute() == 1
            metric.reset()


class TestWhileCapturing:
    """What a CUDA graph could not replay is refused. test_gpu.py captures real ones."""

    @pytest.mark.parametrize(
        ("make", "attempt", "remedy"),
        [
            (hl.Sum, lambda metric, values: hl.Sum().update(values), r"call update\(\) with such a batch"),
            (hl.Sum, lambda metric, values: metric(values), r"Call update\(\)"),
            (hl.Sum, lambda metric, values: metric.compute(), "Read it afterwards"),
            (hl.Sum, lambda metric, values: metric.update(values, weight=[1, 1]), "Move it to the GPU"),
            (lambda: hl.Window(hl.Sum(), 2), lambda metric, values: metric.update(values), "outside the graph"),
        ],
    )
    def test_the_error_names_the_remedy(self, make, attempt, remedy, monkeypatch):
        metric, (values,) = make(), tensors([1.0, 2.0])
        metric.update(values)
        with monkeypatch.context() as patch:
            patch.setattr(devices.device_at(values.device), "is_capturing", lambda: True)
            with pytest.raises(ValueError, match=remedy):
                attempt(metric, values)
        assert metric.compute() == 3
