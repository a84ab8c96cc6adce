"""Seeded texts, tags and boxes, what pycocotools makes of the boxes, and streams of them in any split."""

import contextlib
import io
import itertools
import json
import pickle

import numpy as np

import hotloop as hl

WORDS = [
    "a",
    "A",
    "the",
    "cat",
    "cats",
    "cat,",
    "running",
    "runs.",
    "3.5",
    "é",
    "&amp;",
    "\t",
    "\n",
    "",
    "\xa0",
    "x-\n",
]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TWELVE = [f"map{end}" for end in ("", "_50", "_75", "_small", "_medium", "_large")]
TWELVE += [f"mar_{end}" for end in (1, 10, 100, "small", "medium", "large")]


def sentences(rng, count, longest=14):
    return [" ".join(rng.choice(WORDS, rng.integers(0, longest))) for _ in range(count)]


def streamed(make, rng, preds, target, in_order=False):
    """The value after random batches into two metrics, of which one goes through a pickle and one through JSON."""
    parts, cuts = [make(), make()], [0, *sorted(rng.integers(0, len(preds) + 1, 3)), len(preds)]
    for index, rows in enumerate(itertools.starmap(slice, itertools.pairwise(cuts))):
        parts[index // 2 if in_order else rng.integers(2)].update(preds[rows], target[rows])
    loaded = make()
    loaded.load_state_dict(json.loads(json.dumps(parts[1].state_dict())))
    return pickle.loads(pickle.dumps(parts[0])).merge(loaded).compute()


def scenes(rng, count, side=200, masks=False):
    """Boxes as xywh, with crowds, tied scores and overlaps, empty images, own areas, and over 100 detections."""
    preds, target = [], []
    for _ in range(count):
        wanted, found = rng.choice([0, 1, 4, 9]), rng.choice([0, 3, 12, 130], p=[0.2, 0.3, 0.4, 0.1])
        sizes = rng.choice([0, 8, 32, 60, 96, 120], (wanted + 1, 1)) + rng.choice([0, 0, 8], (wanted + 1, 2))
        boxes = np.c_[rng.integers(0, 5, (wanted + 1, 2)) * 8, sizes].astype(float)
        labels, near = rng.choice([0, 2, 2, 2, 2, 2, 50], wanted + 1), rng.integers(wanted + 1, size=found)
        target.append({"boxes": boxes[1:], "labels": labels[1:]})
        if rng.random() < 0.6:
            target[-1]["iscrowd"] = (rng.random(wanted) < 0.25).astype(int)
        if rng.random() < 0.5:
            target[-1]["area"] = sizes[1:].prod(axis=1) * rng.choice([0.5, 1], wanted)
        guesses = np.where(rng.random(found) < 0.1, 7, labels[near])
        moved = boxes[near] + rng.choice([0, 0, 1.5, 4, 16], (found, 4))
        preds.append({"boxes": moved, "labels": guesses, "scores": rng.integers(-2, 9, found) / 8})
        if masks:
            y, x = np.ogrid[: side - rng.integers(9), :side]
            for image in preds[-1], target[-1]:
                left, top, width, height = image.pop("boxes").T[..., None, None]
                image["masks"] = (left <= x) & (x < left + width) & (top <= y) & (y < top + height) & ((x + y) % 19 > 0)
    return preds, target


def by_pycocotools(preds, target, **params):
    """Its finished COCOeval."""
    from pycocotools import coco, cocoeval, mask

    def dataset(images):
        rows = []
        for index, image in enumerate(images):
            for at, label in enumerate(image["labels"]):
                row = {"id": len(rows) + 1, "image_id": index, "category_id": int(label), "iscrowd": 0}
                if "masks" in image:
                    row["segmentation"] = mask.encode(np.asfortranarray(image["masks"][at], np.uint8))
                    row["area"] = image["masks"][at].sum()
                else:
                    row["bbox"], row["area"] = list(image["boxes"][at]), image["boxes"][at][2:].prod()
                own = {"iscrowd": "iscrowd", "area": "area", "scores": "score"}
                rows.append(row | {name: image[key][at] for key, name in own.items() if key in image})
        whole = coco.COCO()
        whole.dataset = {"images": listed, "annotations": rows, "categories": [{"id": each} for each in labels]}
        whole.createIndex()
        return whole

    listed = [{"id": index, "height": 0, "width": 0} for index in range(len(target))]
    labels = sorted({int(label) for image in target for label in image["labels"]})
    with contextlib.redirect_stdout(io.StringIO()):
        run = cocoeval.COCOeval(dataset(target), dataset(preds), "segm" if "masks" in target[0] else "bbox")
        vars(run.params).update(params)
        run.evaluate()
        run.accumulate()
        run.summarize()
    return run


def twelve_of(run):
    return dict(zip(TWELVE, np.where(run.stats < 0, np.nan, run.stats).tolist(), strict=True))


def _of_texts(rng):
    sure = {"references": "per_prediction"}
    kinds = {"cer": hl.text.CER(), "bleu": hl.text.BLEU(**sure), "chrf": hl.text.ChrF(word_order=2, **sure)}
    kinds |= {"rouge": hl.text.ROUGE(tokenize="ascii", **sure), "exact": hl.text.ExactMatch(squad=True, **sure)}
    target = sentences(rng, 7)
    return kinds, [text + " cat" * (index % 2) for index, text in enumerate(target)], target


def _of_tags(rng):
    kinds = {"f1": hl.text.EntityF1(classes=TAGS), "types": hl.text.EntityF1(classes=TAGS, average=None)}
    target = rng.integers(5, size=(7, 9))
    return kinds, np.where(rng.random((7, 9)) < 0.2, 0, target), target


def _of_boxes(rng):
    preds, target = scenes(rng, 7)
    named = [image | {"image_id": id} for id, image in enumerate(target)]
    return {"boxes": hl.detection.MAP(box_format="xywh", per_class=True)}, preds, named


def _of_masks(rng):
    preds, target = scenes(rng, 7, masks=True)
    named = [image | {"image_id": id} for id, image in enumerate(target)]
    return {"masks": hl.detection.MAP(iou_type="segm")}, preds, named


FAMILIES = {"texts": _of_texts, "tags": _of_tags, "boxes": _of_boxes, "masks": _of_masks}


def family(name):
    """A set with every kind of state of that family, and seven samples for it."""
    kinds, preds, target = FAMILIES[name](np.random.default_rng(0))
    return hl.MetricSet(kinds), preds, target
