"""Compare two classifiers on scikit-learn's digits, overall and by slice, and draw the result.

python examples/two_classifiers.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

import hotloop as hl

BATCH = 64


def main(picture: str = "two_classifiers.png") -> None:
    images, digits = load_digits(return_X_y=True)
    train_images, images, train_digits, digits = train_test_split(images / 16, digits, test_size=0.7, random_state=0)
    a, b = (model.fit(train_images, train_digits) for model in (LogisticRegression(max_iter=1000), SVC()))
    ink = images.sum(axis=1)
    strokes = np.select([ink < 17, ink < 22], ["thin", "medium"], "thick")

    alone = hl.BySlice(hl.Bootstrap(hl.Accuracy()))
    both = hl.BySlice(hl.Paired(hl.Accuracy()))
    for start in range(0, len(digits), BATCH):
        batch = slice(start, start + BATCH)
        guesses = a.predict(images[batch]), b.predict(images[batch])
        alone.update(guesses[0], digits[batch], by=digits[batch])
        both.update(*guesses, digits[batch], by=strokes[batch])

    print("a is a logistic regression, and b a support vector machine.")
    print(f"Overall, b - a is {both.overall()}\n\n{both}")
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    alone.plot(left).set_title("Where a fails, by digit")
    both.plot(right).set_title("What b gains, by stroke")
    figure.savefig(picture)
    print(f"\nDrew {picture}.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
