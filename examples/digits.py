"""Score a classifier on scikit-learn's digits in small batches, and check every value against scikit-learn.

python examples/digits.py
"""

import sys

import numpy as np
from scipy.stats import pearsonr
from sklearn import metrics as sk
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import hotloop as hl

BATCH = 32


def main() -> int:
    images, digits = load_digits(return_X_y=True)
    train_images, images, train_digits, digits = train_test_split(images / 16, digits, test_size=0.5, random_state=0)
    model = LogisticRegression(max_iter=1000).fit(train_images, train_digits)
    logits, chances = model.decision_function(images), model.predict_proba(images)
    expected_digit = chances @ np.arange(10)

    classification = hl.MetricSet(
        {
            "accuracy": hl.Accuracy(),
            "top-2 accuracy": hl.TopKAccuracy(k=2),
            "macro F1": hl.F1(average="macro"),
            "cross-entropy": hl.CrossEntropy(from_logits=True),
            "perplexity": hl.Perplexity(from_logits=True),
        }
    )
    regression = hl.MetricSet([hl.MAE(), hl.MSE(), hl.RMSE(), hl.Pearson()])
    for start in range(0, len(digits), BATCH):
        batch = slice(start, start + BATCH)
        classification.update(logits[batch], digits[batch])
        regression.update(expected_digit[batch], digits[batch])
    ours = classification.compute() | regression.compute()

    theirs = {
        "accuracy": sk.accuracy_score(digits, logits.argmax(1)),
        "top-2 accuracy": sk.top_k_accuracy_score(digits, logits, k=2),
        "macro F1": sk.f1_score(digits, logits.argmax(1), average="macro"),
        "cross-entropy": sk.log_loss(digits, chances),
        "perplexity": np.exp(sk.log_loss(digits, chances)),
        "MAE": sk.mean_absolute_error(digits, expected_digit),
        "MSE": sk.mean_squared_error(digits, expected_digit),
        "RMSE": sk.root_mean_squared_error(digits, expected_digit),
        "Pearson": pearsonr(digits, expected_digit)[0],
    }

    print(f"Logistic regression on {len(digits)} held-out digits, in batches of {BATCH}")
    print(f"{'':16}{'hotloop':>14}{'scikit-learn':>14}")
    agrees = {name: np.isclose(ours[name], value, rtol=1e-10, atol=0) for name, value in theirs.items()}
    for name, value in theirs.items():
        print(f"{name:16}{ours[name]:14.10f}{value:14.10f}  {'ok' if agrees[name] else 'DIFFERS'}")
    return 0 if all(agrees.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
