"""SSIM against scikit-image, and MS-SSIM against pytorch-msssim and, for odd sides, SciPy's filters."""

import doctest
import json
import math
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from fences import fenced
from places import ROOT
from scipy import ndimage
from skimage.metrics import structural_similarity

import hotloop as hl
from hotloop.image import MSSSIM, SSIM

pytestmark = [pytest.mark.usefixtures("route"), pytest.mark.filterwarnings("error::UserWarning")]

WANGS_WEIGHTS = 0.0448, 0.2856, 0.3001, 0.2363, 0.1333


def close(expected):
    return pytest.approx(expected, rel=1e-10, abs=1e-12)


def pair(shape, seed=0, noise=0.2):
    """Images in [0, 1] with structure at every scale."""
    rng = np.random.default_rng(seed)
    target = 0.5 + 0.3 * np.sin(rng.normal(0, 0.3, shape).cumsum(-1) + rng.normal(0, 0.3, shape).cumsum(-2))
    return np.clip(target * rng.uniform(0.7, 1) + rng.uniform(-noise, noise, shape), 0, 1), target


def by_scikit_image(preds, target, data_range=1):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0, "data_range": data_range}
    images = zip(preds.astype(np.float64), target.astype(np.float64), strict=True)
    return np.array([structural_similarity(x, y, **options) for x, y in images])


def by_scipy(x, y, weights):
    def blurred(plane):
        return ndimage.gaussian_filter(plane, 1.5, truncate=3.5)[5:-5, 5:-5]

    value = 1
    for weight in weights[:-1]:
        covariance = blurred(x * y) - blurred(x) * blurred(y)
        variances = blurred(x * x) - blurred(x) ** 2 + blurred(y * y) - blurred(y) ** 2
        value *= np.mean((2 * covariance + 0.03**2) / (variances + 0.03**2)) ** weight
        x, y = (ndimage.uniform_filter(each, 2, mode="reflect", origin=-1)[::2, ::2] for each in (x, y))
    return value * by_scikit_image(x[None, None], y[None, None])[0] ** weights[-1]


@pytest.mark.parametrize("size", [(11, 11), (12, 37), (13, 138), (14, 139), (30, 300), (266, 19), (267, 141)])
def test_ssim_equals_scikit_image_over_splits_and_merges(size):
    preds, target = pair((5, 1 + size[0] % 3, *size), seed=size[1])
    each = by_scikit_image(preds, target)
    for weight in None, np.array([0.5, 0, 2, 1, 3]):
        first, second = SSIM(data_range=1), SSIM(data_range=1)
        for metric, rows in (first, slice(0)), (first, slice(1)), (second, slice(1, 3)), (first, slice(3, 5)):
            metric.update(preds[rows], target[rows], weight=None if weight is None else weight[rows])
        assert first.merge(pickle.loads(pickle.dumps(second))).compute() == close(np.average(each, weights=weight))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.float16, ml_dtypes.bfloat16, np.float32])
def test_any_dtype_and_strides_are_read_in_place(dtype):
    preds, target = ((255 * each).astype(dtype) for each in pair((2, 3, 23, 29)))
    expected = by_scikit_image(preds, target, 255).mean()
    metrics = hl.MetricSet([SSIM(data_range=255), MSSSIM(data_range=255, scale_weights=[0.4, 0.6])])
    wide = metrics(preds.astype(np.float64), target.astype(np.float64))
    assert wide["SSIM"] == close(expected)
    for at_end in True, False:
        last = [fenced(each.transpose(0, 2, 3, 1), at_end) for each in (preds, target)]
        mirrored = fenced(target[:, :, ::-1, ::-1], at_end)[:, :, ::-1, ::-1]
        assert metrics(fenced(preds, at_end), fenced(target, at_end)) == wide
        assert metrics(last[0].transpose(0, 3, 1, 2), mirrored) == close(wide)
        assert SSIM(data_range=255, channel_axis=-1)(*last) == close(expected)


def test_tensors_in_channels_last():
    preds, target = (torch.tensor(each, requires_grad=True) for each in pair((2, 3, 20, 20)))
    preds = preds.bfloat16().contiguous(memory_format=torch.channels_last)
    expected = by_scikit_image(preds.detach().double().numpy(), target.detach().numpy()).mean()
    assert SSIM(data_range=1)(preds, target) == close(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("levels", [(0, 0), (1, 1), (0, 1), (0.9, 0.7), (1000.1, 1000.3)])
def test_flat_images_differ_in_luminance_alone(levels, dtype):
    x, y = (float(dtype(level)) for level in levels)
    preds, target = (np.full((1, 1, 40, 150), level, dtype) for level in levels)
    assert SSIM(data_range=1)(preds, target) == close((2 * x * y + 1e-4) / (x * x + y * y + 1e-4))


def test_an_offset_costs_no_digits():
    preds, target = (np.round(each * 256) / 256 for each in pair((1, 1, 40, 150), noise=0.02))
    for offset in 10, 1000:
        shifted = [(each + offset).astype(np.float32) for each in (preds, target)]
        assert SSIM(data_range=1)(*shifted) == pytest.approx(by_scikit_image(*shifted)[0], rel=1e-13 * offset**2)
    # Here scikit-image has no digit left. Luminance is 1, so this is the contrast that MS-SSIM's first scale reads.
    contrast = by_scipy(preds[0, 0], target[0, 0], [1, 0])
    assert SSIM(data_range=1)(preds + 2**30, target + 2**30) == close(contrast)


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_the_unit_does_not_matter(unit):
    preds, target = pair((1, 1, 20, 20))
    assert SSIM(data_range=unit)(preds * unit, target * unit) == close(by_scikit_image(preds, target)[0])


def test_ms_ssim_equals_pytorch_msssim():
    ms_ssim = pytest.importorskip("pytorch_msssim").ms_ssim
    preds, target = map(torch.tensor, pair((2, 2, 176, 192)))
    preds[1, 1] = 1 - preds[1, 1]  # a channel with a negative scale
    bell = torch.exp(-(torch.arange(-5.0, 6, dtype=torch.float64) ** 2) / 4.5)  # its own window is float32
    expected = ms_ssim(preds, target, data_range=1, win=(bell / bell.sum()).expand(2, 1, 1, 11))
    assert MSSSIM(data_range=1)(preds, target) == close(expected.item())


@pytest.mark.parametrize(
    ("size", "weights"),
    [((161, 161), None), ((163, 2219), None), ((1067, 43), [0.2, 0.3, 0.5]), ((21, 277), [1, 2]), ((11, 12), [1])],
)
def test_ms_ssim_repeats_the_last_pixel_of_an_odd_side(size, weights):
    preds, target = pair((1, 1, *size))
    expected = by_scipy(preds[0, 0], target[0, 0], weights or WANGS_WEIGHTS)
    assert MSSSIM(data_range=1, scale_weights=weights)(preds, target) == close(expected)


def test_equal_images_give_1_and_opposite_ones_less_than_0():
    metrics, (image, _) = hl.MetricSet([SSIM(data_range=1), MSSSIM(data_range=1)]), pair((1, 1, 170, 170))
    assert metrics(image, image) == {"SSIM": 1, "MSSSIM": 1}
    metrics.reset()
    metrics.update(image, 1 - image)
    values = pickle.loads(pickle.dumps(metrics)).compute()
    assert values["SSIM"] < values["MSSSIM"] == 0


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("place", [(0, 0), (12, 12), (22, 24)])
def test_a_pixel_without_a_value_makes_the_result_nan_unless_its_image_has_no_weight(bad, place):
    preds, target = pair((2, 1, 23, 25))
    preds[0, 0][place] = bad
    for metric in SSIM(data_range=1), MSSSIM(data_range=1, scale_weights=[0.5, 0.5]):
        assert metric(preds, target, weight=[0, 2]) == close(metric(preds[1:], target[1:]))
        metric.update(preds, target)
        assert math.isnan(pickle.loads(pickle.dumps(metric)).compute())


def test_the_threads_change_no_bit():
    preds, target = pair((2, 1, 280, 170))
    values = []
    for threads in 1, 2, 5:
        hl.set_num_threads(threads)
        values.append(hl.MetricSet([SSIM(data_range=1), MSSSIM(data_range=1)])(preds, target))
    assert values[0] == values[1] == values[2]


def test_no_array_of_the_size_of_the_batch_is_made():
    batch = np.zeros((200, 2, 64, 64), np.uint8)
    tracemalloc.start()
    SSIM(data_range=255).update(batch, batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < batch.nbytes / 2


@pytest.mark.parametrize(
    ("shapes", "weight", "message"),
    [
        ([(2, 3, 32, 32), (2, 1, 32, 32)], None, "one shape"),
        ([(32, 32)] * 2, None, r"x\[None, None\]"),
        ([(3, 32, 32)] * 2, None, r"x\[:, None\]"),
        ([(1, 1, 32, 32, 32)] * 2, None, "no window of three dimensions"),
        ([(2, 32, 32, 3)] * 2, None, "pass channel_axis=-1"),
        ([(2, 3, 10, 10)] * 2, None, "11 × 11. Use larger images"),
        ([(2, 0, 32, 32)] * 2, None, "at least one channel"),
        ([(2, 3, 160, 200)] * 2, None, "161 × 161. Pass fewer scale_weights"),
        ([(2, 3, 32, 32)] * 2, [1, 1, 1], "one for each image"),
        ([(2, 3, 32, 32)] * 2, [1, -1], "weight holds -1"),
    ],
)
def test_bad_input_is_explained_and_adds_nothing(shapes, weight, message):
    metrics = hl.MetricSet([SSIM(data_range=1), MSSSIM(data_range=1)])
    before = metrics.state_dict()
    with pytest.raises(ValueError, match=message):
        metrics.update(*map(np.zeros, shapes), weight=weight)
    assert metrics.state_dict() == before


def test_bad_options_are_explained():
    with pytest.raises(TypeError, match="needs data_range="):
        SSIM()
    for options in {"channel_axis": 0}, {"scale_weights": []}, {"scale_weights": [1] * 6}, {"scale_weights": [-1]}:
        with pytest.raises(ValueError, match=next(iter(options))):
            MSSSIM(data_range=1, **options)


@pytest.mark.parametrize(("scales", "data_range"), [((255, 255), 1), ((255, 1), 1), ((3, 3), 1), ((1, 1), 255)])
def test_values_on_another_scale_warn_once(scales, data_range):
    batch = [each * scale for each, scale in zip(pair((1, 1, 40, 40)), scales, strict=True)]
    metric = SSIM(data_range=data_range)
    with pytest.warns(UserWarning, match=f"preds runs from .* data_range={data_range}"):
        metric.update(*batch)
    assert metric(*batch) == close(by_scikit_image(*batch, data_range)[0])


def test_many_channels_last_warn_until_the_axis_is_named():
    batch = pair((1, 32, 32, 12))
    with pytest.warns(UserWarning, match="channel_axis=-1"):
        value = SSIM(data_range=1)(*batch)
    assert SSIM(data_range=1, channel_axis=1)(*batch) == value


def test_a_released_state_loads():
    metric = SSIM(data_range=1)
    metric.load_state_dict(json.loads((ROOT / "tests/fixtures/image-v1.json").read_text()))
    assert metric.compute() == close(by_scikit_image(*pair((2, 1, 16, 16))).mean())


def test_the_examples_in_the_docstrings():
    result = doctest.testmod(hl.image.metrics)
    assert result.failed == 0 < result.attempted


def test_preds_from_0_to_1_beside_bytes_warn_but_a_new_models_faint_output_does_not():
    target = np.arange(256, dtype=np.uint8).reshape(1, 1, 16, 16)
    with pytest.warns(UserWarning, match="preds runs from 0 to 1 and target from 0 to 255"):
        SSIM(data_range=255).update(target / 255, target)
    assert SSIM(data_range=1)(target / 1e5, target / 255) < 0.01


def test_empty_lists_are_an_empty_batch():
    assert math.isnan(SSIM(data_range=1)([], []))
