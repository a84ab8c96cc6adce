"""Mean average precision, against pycocotools."""

import doctest
import math
from functools import partial

import numpy as np
import pytest
from texts_and_boxes import TWELVE, by_pycocotools, scenes, streamed, twelve_of

import hotloop as hl
from hotloop.detection import MAP, average_precision

pytest.importorskip("hotcoco")
pytest.importorskip("pycocotools")

close = partial(pytest.approx, rel=1e-12, nan_ok=True)
XYWH = partial(MAP, box_format="xywh")


def changed(images, change, *keys):
    return [
        {key: change(value) if key in (keys or image) else value for key, value in image.items()} for image in images
    ]


@pytest.mark.parametrize(("iou_type", "seed"), [*(("bbox", n) for n in range(30)), *(("segm", n) for n in range(8))])
def test_it_equals_pycocotools_over_any_split_and_merge_and_prints_nothing(iou_type, seed, capfd):
    rng = np.random.default_rng(seed)
    preds, target = scenes(rng, rng.integers(2, 16), masks=iou_type == "segm")
    value = streamed(partial(XYWH, iou_type=iou_type), rng, preds, target, in_order=True)
    assert capfd.readouterr() == ("", "")
    assert list(value) == TWELVE
    assert value == close(twelve_of(by_pycocotools(preds, target)))


def test_with_image_ids_the_order_of_the_images_does_not_matter_for_ties():
    rng = np.random.default_rng(0)
    preds, target = scenes(rng, 20)
    truth, order = twelve_of(by_pycocotools(preds, target)), rng.permutation(20)
    assert XYWH()([preds[i] for i in order], [target[i] for i in order]) != close(truth)
    for form in int, np.int64, lambda id: np.array([id]):
        named = [target[i] | {"image_id": form(7 * i)} for i in order]
        assert streamed(XYWH, rng, [preds[i] for i in order], named) == close(truth)


def test_formats_and_containers_give_one_value():
    torch = pytest.importorskip("torch")
    sides = scenes(np.random.default_rng(1), 12)
    truth = close(twelve_of(by_pycocotools(*sides)))
    formats = {
        "xyxy": lambda b: np.c_[b[:, :2], b[:, :2] + b[:, 2:]],
        "cxcywh": lambda b: b + np.c_[b[:, 2:] / 2, 0 * b[:, 2:]],
    }
    for name, convert in formats.items():
        assert MAP(box_format=name)(*(changed(side, convert, "boxes") for side in sides)) == truth
    as_tracked = lambda array: torch.tensor(array, dtype=torch.float32, requires_grad=True)  # noqa: E731
    for form in np.ndarray.tolist, torch.tensor, lambda array: torch.tensor(array.tolist()), as_tracked:
        assert XYWH()(*(changed(side, form) for side in sides)) == truth
    assert XYWH()(changed(sides[0], lambda array: torch.tensor(array).bfloat16(), "scores"), tuple(sides[1])) == truth


def test_masks_may_be_tensors_numbers_or_have_a_channel():
    torch = pytest.importorskip("torch")
    sides = scenes(np.random.default_rng(2), 4, masks=True)
    truth = close(twelve_of(by_pycocotools(*sides)))
    for form in (
        torch.tensor,
        lambda masks: masks[:, None] * 1.0,
        lambda masks: masks.astype(np.uint8) if len(masks) else [],
    ):
        assert MAP(iou_type="segm")(*(changed(side, form, "masks") for side in sides)) == truth
    assert MAP(iou_type="segm", box_format="cxcywh")(*sides) == truth


def test_each_class_and_other_thresholds_and_limits(capfd):
    preds, target = scenes(np.random.default_rng(3), 25)
    value = XYWH(per_class=True, iou_thresholds=[0.5, 0.3], max_detections=[2, 5, 120])(preds, target)
    assert capfd.readouterr() == ("", "")
    truth = by_pycocotools(preds, target, iouThrs=np.array([0.3, 0.5]), maxDets=[2, 5, 120])
    precision, recall = truth.eval["precision"][..., 0, -1], truth.eval["recall"][..., 0, -1]
    assert value["map_per_class"] == close(dict(zip(["0", "2", "50"], precision.mean((0, 1)), strict=True)))
    assert list(value["mar_120_per_class"].values()) == close(recall.mean(0))
    assert value["map"] == close(precision.mean())
    assert list(value.values())[1:12] == close(list(twelve_of(truth).values())[1:])


BOX = {"boxes": [[0, 0, 10, 10]], "labels": [1]}
FOUND, NOTHING = BOX | {"scores": [0.5]}, {"boxes": [], "labels": [], "scores": []}


def test_named_classes_in_a_flat_dict():
    metric = MAP(per_class=True, classes=["cat", "dog"])
    metric.update([FOUND], [BOX])
    flat = metric.compute_flat()
    assert [flat["MAP/map_per_class/cat"], flat["MAP/map_per_class/dog"]] == close([math.nan, 1])
    with pytest.raises(ValueError, match="label 2, which classes= does not name"):
        metric.update([FOUND | {"labels": [2]}], [BOX])


def test_without_objects_there_is_no_number_and_without_detections_it_is_0():
    for value in MAP().compute(), MAP()([], []), MAP()([FOUND], [NOTHING]), MAP()([FOUND], [BOX | {"iscrowd": [1]}]):
        assert value == close(dict.fromkeys(TWELVE, math.nan))
    assert MAP()([NOTHING], [BOX])["map"] == 0
    assert MAP(iou_type="segm")([NOTHING | {"masks": []}], [{"masks": [[[1]]], "labels": [0]}])["map"] == 0


@pytest.mark.parametrize("nan", [{"scores": [math.nan]}, {"boxes": [[0, 0, math.nan, 5]]}])
def test_a_nan_in_preds_warns_and_gives_nan(nan):
    metric = MAP()
    metric.update([FOUND, FOUND | nan], [BOX, BOX])
    with pytest.warns(RuntimeWarning, match="1 row of preds held NaN"):
        assert math.isnan(metric.clone().compute()["map"])


def test_boxes_in_fractions_of_the_image_warn():
    with pytest.warns(UserWarning, match="pixels"):
        MAP().update([FOUND], [BOX | {"boxes": [[0.1, 0.1, 0.5, 0.9]]}])


def test_windows_sets_a_merge_with_itself_and_later_changes_to_the_input():
    preds, target = scenes(np.random.default_rng(4), 9)
    both = hl.MetricSet({"all": XYWH(), "last": hl.Window(XYWH(), 2)})
    for rows in slice(3), slice(3, 5), slice(5, 9):
        both.update(own := changed(preds[rows], np.copy), target[rows])
        for image in own:
            image["scores"][:] = 0
    value = both.clone().compute()
    assert value["all"] == close(twelve_of(by_pycocotools(preds, target)))
    assert value["last"] == close(twelve_of(by_pycocotools(preds[3:], target[3:])))
    assert both["all"].merge(both["all"]).compute() == close(twelve_of(by_pycocotools(preds * 2, target * 2)))


MASK = {"masks": np.ones((1, 4, 4), bool)}


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        (FOUND, BOX, "a list with a dict for each image"),
        ([FOUND], [BOX, BOX], "1 images and target has 2"),
        ([BOX], [FOUND], r"preds\[0\] has no 'scores'"),
        ([FOUND | {"scores": [1, 2]}], [BOX], "1 labels and 2 under 'scores'"),
        ([FOUND | {"boxes": [0, 0, 1, 1]}], [BOX], r"\(objects, 4\)"),
        ([FOUND], [BOX | {"boxes": [[20, 20, 5, 5]]}], "'xywh'"),
        ([FOUND], [BOX | {"boxes": [[0, 0, 5, math.nan]]}], "not finite"),
        ([FOUND | {"labels": [0.5]}], [BOX], "label 0.5"),
        ([FOUND], [BOX | {"labels": [-1]}], "label -1"),
        ([FOUND], [BOX | {"iscrowd": [2]}], "iscrowd"),
        ([FOUND], [BOX | {"area": [-2]}], "area"),
        ([FOUND], [BOX], "has no 'masks'"),
        ([FOUND | {"masks": np.full((1, 1, 4, 4), 0.7)}], [BOX | MASK], "masks > 0.5"),
        ([FOUND | {"masks": np.ones((1, 4, 5))}], [BOX | MASK], "Resize"),
        ([FOUND | {"masks": np.ones((4, 4))}], [BOX | MASK], "height, width"),
    ],
)
def test_bad_input_is_explained_and_adds_nothing(preds, target, message):
    both = hl.MetricSet({"boxes": MAP(), "masks": MAP(iou_type="segm")})
    before = both.state_dict()
    with pytest.raises((ValueError, TypeError), match=message):
        both.update(preds, target)
    assert both.state_dict() == before


def test_weights_bad_options_and_a_damaged_state_are_refused():
    metric = MAP()
    with pytest.raises(ValueError, match="no weights"):
        metric.update([FOUND], [BOX], weight=[1])
    for options in {"iou_thresholds": [50]}, {"max_detections": 100}, {"box_format": "ltrb"}:
        with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
            MAP(**options)
    metric.update([FOUND], [BOX])
    stored = metric.state_dict()
    stored["state"]["counts"] = [[2, 1]]
    with pytest.raises(ValueError, match="damaged"):
        metric.load_state_dict(stored)


def test_the_example_in_the_docstring():
    result = doctest.testmod(average_precision)
    assert result.failed == 0 < result.attempted


GUESS, TRUTH = {"boxes": [[0, 0, 50, 41]], "scores": [0.9], "labels": [1]}, {"boxes": [[0, 0, 50, 50]], "labels": [1]}


def test_predicted_fractions_beside_a_target_in_pixels_warn():
    with pytest.warns(UserWarning, match="preds look like fractions"):
        MAP().update([GUESS | {"boxes": [[0, 0, 0.5, 1.02]]}], [TRUTH])


def test_image_ids_on_both_sides_must_agree():
    metric, (preds, target) = MAP(), ([each | {"image_id": n} for n in (4, 7)] for each in (GUESS, TRUTH))
    with pytest.raises(ValueError, match=r"preds\[0\] has the image_id 7 and target\[0\] has 4"):
        metric.update(preds[::-1], target)
    assert metric.state_dict() == MAP().state_dict()
    assert metric(preds, target)["map"] == metric(preds, [TRUTH] * 2)["map"] == close(0.7)


def test_names_as_labels_are_refused_with_a_remedy_that_works():
    with pytest.raises(TypeError, match="must be the numbers of classes"):
        MAP(classes=["none", "cat"]).update([GUESS], [TRUTH | {"labels": ["cat"]}])


def test_thresholds_and_limits_may_be_tensors():
    torch = pytest.importorskip("torch")
    result = MAP(iou_thresholds=torch.tensor([0.75, 0.875]), max_detections=torch.tensor([5]))([GUESS], [TRUTH])
    assert (result["map"], result["mar_5"]) == close((0.5, 0.5))
