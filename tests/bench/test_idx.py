"""MNIST's files, as they are found in the wild."""

import gzip
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from places import ROOT

from hotloop.bench.train import idx

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
LABELS = np.array([9, 0, 3, 1, 4], np.uint8)
FILES = {
    "train-images-idx3-ubyte": bytes.fromhex("00000803 00000003 0000001c 0000001c") + IMAGES[:3].tobytes(),
    "train-labels-idx1-ubyte": bytes.fromhex("00000801 00000003") + LABELS[:3].tobytes(),
    "t10k-images-idx3-ubyte": bytes.fromhex("00000803 00000002 0000001c 0000001c") + IMAGES[3:].tobytes(),
    "t10k-labels-idx1-ubyte": bytes.fromhex("00000801 00000002") + LABELS[3:].tobytes(),
}
TRAIN_IMAGES, TRAIN_LABELS, _, TEST_LABELS = FILES


def write(folder, spell=str, pack=bytes):
    for name, content in FILES.items():
        path = folder / spell(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pack(content))


@pytest.mark.parametrize(
    ("spell", "pack"),
    [
        (str, bytes),
        ("{}.gz".format, gzip.compress),
        ("{}.gz".format, bytes),
        (str, gzip.compress),
        (lambda name: name.replace("-idx", ".idx"), bytes),
        (lambda name: name.replace("t10k", "test").replace("-", "_").upper(), bytes),
        ("MNIST/raw/{}".format, bytes),
        ("{0}/{0}".format, bytes),
    ],
)
def test_usual_spellings(tmp_path, spell, pack):
    write(tmp_path, spell, pack)
    images, labels = map(np.concatenate, zip(*idx.read_folder(tmp_path), strict=True))
    np.testing.assert_array_equal(images, IMAGES)
    np.testing.assert_array_equal(labels, LABELS)


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        (TRAIN_IMAGES, lambda content: content[:-10], "is cut short (10 bytes are missing)"),
        (TRAIN_IMAGES, lambda content: content[:9], "is cut short"),
        (TRAIN_IMAGES, lambda content: b"", "is cut short"),
        (TRAIN_IMAGES, lambda content: gzip.compress(content)[:-4], "is cut short"),
        (TRAIN_IMAGES, lambda content: gzip.compress(content)[:-8] + bytes(8), "is damaged"),
        (TRAIN_IMAGES, lambda content: gzip.compress(content)[:10] + b"\xff" * 50, "is damaged"),
        (TRAIN_IMAGES, lambda content: content[:4] + b"\xff" * 4 + content[8:], "is cut short"),
        (TRAIN_IMAGES, lambda content: content + b"x", "goes on after the 3 images"),
        (TRAIN_IMAGES, lambda content: content[:15] + b"\x20" + content[16:], "has shape (3, 28, 32)"),
        (TRAIN_IMAGES, lambda content: FILES[TRAIN_LABELS], "is not an IDX file of images"),
        (TRAIN_LABELS, lambda content: b"<html>Not found", "is not an IDX file of labels"),
        (TRAIN_LABELS, lambda content: content[:4] + bytes(4), "has shape (0,)"),
        (TRAIN_LABELS, lambda content: FILES[TEST_LABELS], "has 2 labels"),
        (TEST_LABELS, lambda content: content[:-1] + b"\x0a", "has the label 10"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, spoil, words):
    write(tmp_path)
    (tmp_path / name).write_bytes(spoil(FILES[name]))
    with pytest.raises(ValueError, match=re.escape(f"{name} {words}")):
        idx.read_folder(tmp_path)


def test_a_folder_with_too_little_or_too_much(tmp_path):
    with pytest.raises(ValueError, match="There is no folder"):
        idx.read_folder(tmp_path / "absent")
    write(tmp_path / "MNIST" / "raw")
    (tmp_path / "MNIST" / "raw" / TEST_LABELS).unlink()
    with pytest.raises(ValueError, match=f"raw lacks {TEST_LABELS} "):
        idx.read_folder(tmp_path)
    write(tmp_path / "FashionMNIST" / "raw")
    with pytest.raises(ValueError, match="several data sets"):
        idx.read_folder(tmp_path)


def test_a_stray_file_does_not_hide_a_whole_data_set(tmp_path):
    write(tmp_path / "MNIST" / "raw")
    (tmp_path / TEST_LABELS).write_bytes(FILES[TEST_LABELS])
    assert idx.read_folder(tmp_path)[0].labels.tolist() == LABELS[:3].tolist()


def test_the_example_writes_the_format(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "mlxtend_digits.py"))["write_idx"](
        tmp_path / "images", IMAGES[:3].astype(float)
    )
    assert (tmp_path / "images").read_bytes() == FILES[TRAIN_IMAGES]


def test_fashion_mnist_has_its_published_shape():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    train, evaluation = idx.read_folder(folder)
    assert train.images.shape == (60_000, 28, 28)
    assert (np.bincount(train.labels).tolist(), np.bincount(evaluation.labels).tolist()) == ([6000] * 10, [1000] * 10)
