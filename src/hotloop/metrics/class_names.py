"""The checks of `classes=` and `labels=`, which give the plain lists that are stored."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from enum import Enum
from typing import Any

from hotloop.batches.names import ClassNumbers
from hotloop.caller import warn
from hotloop.states.classes import MOST_INFERRED_CLASSES


def listed(name: str, value: Any) -> list[Any]:
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Set | Mapping):
        raise TypeError(f"{name} must be a list; got {value!r:.60}.")
    items = value.tolist() if hasattr(value, "tolist") else list(value)
    if not isinstance(items, list) or not items:
        raise ValueError(f"{name} must have at least one entry; got {value!r:.60}.")
    return items


def class_names(name: str, value: Any) -> list[str]:
    """From a list, an Enum, or a dict between names and numbers, such as `id2label` or `class_to_idx`."""
    items = listed(name, _in_order(name, value) if isinstance(value, Mapping) else value)
    for place, item in enumerate(items):
        if not isinstance(item, str | Enum) and not (_is_whole(item) and item == place):
            raise TypeError(
                f"{name} takes strings or an Enum, but has {item!r:.60} in place {place}. Integer labels are always "
                "the places of their classes, from 0. For other ids, convert them and the labels to strings."
            )
    if moved := [item for place, item in enumerate(items) if isinstance(item, int) and item != place]:
        warn(
            f"An integer label is a place in {name}, from 0, and not a value of {type(moved[0]).__name__}, where "
            f"{moved[0]!r} has place {items.index(moved[0])}. NumPy, pandas and torch turn its members into their "
            f"values, so pass labels as lists of members or as names. A list of names as {name}= settles this.",
            UserWarning,
        )
    return _distinct(name, [_name_of(item) for item in items])


def _name_of(item: object) -> str:
    if isinstance(item, Enum):  # a member of a StrEnum is its value, and arrays keep only that
        return str(item.value) if isinstance(item, str) else item.name
    return str(item)


def _in_order(name: str, mapping: Mapping[Any, Any]) -> list[Any]:
    places = range(len(mapping))
    by_name = {number: key for key, number in mapping.items()}
    for by_number, keys in (mapping, places), (by_name, places), (mapping, list(map(str, places))):  # last, from JSON
        if set(by_number) == set(keys):
            return [by_number[key] for key in keys]
    raise ValueError(f"A dict as {name} must pair the names with the numbers 0 to {len(mapping) - 1}. Or pass a list.")


def _is_whole(item: object) -> bool:
    return isinstance(item, numbers.Integral) and not isinstance(item, bool)


def _distinct(name: str, items: list[Any]) -> list[Any]:
    item, count = Counter(items).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{name} has {item!r} {count} times. List each class once.")
    return items


def label_numbers(settings: Mapping[str, Any]) -> list[int] | None:
    """The classes that `labels=` lists, by name or by number."""
    if (labels := settings["labels"]) is None:
        return None
    if not all(_is_whole(each) or (settings["classes"] and isinstance(each, str | Enum)) for each in labels):
        raise TypeError(f"labels takes the numbers of classes, or with classes= their names; got {labels!r:.60}.")
    if settings["classes"]:
        labels = ClassNumbers(settings["classes"]).of(labels, "labels").tolist()
    limit = settings["num_classes"] or (2 if settings["task"] == "binary" else MOST_INFERRED_CLASSES)
    if not 0 <= min(labels) <= max(labels) < limit:
        raise ValueError(f"labels must lie from 0 to {limit - 1}; got {labels!r:.60}.")
    if settings["task"] != "multilabel" and settings["ignore_index"] in labels:
        raise ValueError(f"labels has {settings['ignore_index']}, which is ignore_index. Leave it out of one of them.")
    return _distinct("labels", [int(each) for each in labels])
