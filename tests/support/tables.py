"""One row for each metric: how to make it, and how scikit-learn or SciPy finds its value."""

from functools import partial

import numpy as np
import oracle
from scipy import special, stats
from sklearn import metrics as sk

import hotloop as hl

AVERAGES = ["micro", "macro", "weighted", None]
# Beyond these, scikit-learn's own tables and loops are too slow.
MOST_CONFUSED, MOST_CURVES = 600, 24


def of_predictions(options, predicted, labels, weight, classes):
    """`labels` is a matrix in multilabel."""
    multilabel = labels.ndim == 2
    rows = {"accuracy": (hl.Accuracy(**options), partial(oracle.accuracy, predicted, labels, weight))}
    per_class = [
        (hl.F1, sk.f1_score),
        (hl.Dice, sk.f1_score),
        (hl.Precision, sk.precision_score),
        (hl.Recall, sk.recall_score),
        (partial(hl.FBeta, beta=2.5), partial(sk.fbeta_score, beta=2.5)),
        (hl.Jaccard, sk.jaccard_score),
        (hl.Specificity, oracle.specificity),
    ]
    for average in AVERAGES + ["binary"] * bool(classes == 2 and not multilabel):
        listed = range(classes) if average is None else None
        for make, score in per_class:
            metric = make(average=average, **options)
            right = partial(score, labels, predicted, average=average, labels=listed, sample_weight=weight)
            rows[repr(metric)] = metric, right
    if classes > MOST_CONFUSED:
        return rows

    flat = {"sample_weight": weight if weight is None or not multilabel else weight.repeat(classes)}
    for make, score in [
        (hl.BalancedAccuracy, sk.balanced_accuracy_score),
        (hl.MCC, sk.matthews_corrcoef),
        (hl.CohenKappa, sk.cohen_kappa_score),
    ]:
        rows[make.__name__] = make(**options), partial(score, labels.ravel(), predicted.ravel(), **flat)
    if multilabel:
        matrix = partial(sk.multilabel_confusion_matrix, labels, predicted, sample_weight=weight)
        return {**rows, "matrix": (hl.ConfusionMatrix(**options), matrix)}
    matrix = partial(sk.confusion_matrix, labels, predicted, labels=range(classes), sample_weight=weight)
    for by in None, "true", "pred", "all":
        rows[f"matrix by {by}"] = hl.ConfusionMatrix(normalize=by, **options), partial(matrix, normalize=by)
    return rows


def of_curves(options, order, chances, truth, weight):
    """Each is (rows, classes); `order` is what the exact forms rank."""
    rows = {}
    if truth.shape[1] > MOST_CURVES:
        return rows
    multilabel = options.get("task") == "multilabel"
    for make, score in (hl.AUROC, sk.roc_auc_score), (hl.AveragePrecision, sk.average_precision_score):
        for bins in [37] if order is None else [None, 37]:
            scores = order if bins is None else oracle.bin_of(chances, bins)
            for average in AVERAGES:
                metric = make(bins=bins, average=average, **options)
                rows[repr(metric)] = metric, partial(oracle.area, score, truth, scores, weight, average, multilabel)
    return rows


def of_class_scores(options, scores, labels, weight, k):
    from_logits, classes = options["from_logits"], scores.shape[1]
    chances = special.softmax(scores, 1) if from_logits else np.minimum(scores, 1)
    order = oracle.log_odds(scores) if from_logits and classes <= MOST_CURVES else scores
    distinct = np.unique(order) if from_logits and classes <= MOST_CURVES else np.zeros(1)
    if np.any(np.diff(distinct) < 2 * np.spacing(np.abs(distinct[1:]))):
        order = None  # log-odds that differ in the last bit alone are ordered by rounding, so no area is the right one
    truth, right = labels[:, None] == np.arange(classes), scores.argmax(1) == labels
    return {
        **of_predictions(options, scores.argmax(1), labels, weight, classes),
        **of_curves(options, order, chances, truth, weight),
        "top-1": (hl.TopKAccuracy(k=1, **options), partial(np.average, right, weights=weight)),
        "top-k": (hl.TopKAccuracy(k=k, **options), partial(oracle.top_k, scores, labels, weight, k)),
        "MRR": (hl.MRR(**options), partial(oracle.reciprocal_rank, scores, truth, weight, classes)),
        "MRR at k": (hl.MRR(k=k - 1, **options), partial(oracle.reciprocal_rank, scores, truth, weight, k - 1)),
        "Brier": (hl.Brier(**options), partial(oracle.brier, chances, labels, weight)),
        "ECE, near": (hl.ECE(**options), partial(oracle.calibration_error, chances.max(1), right, weight, 15)),
    }


def of_yes_or_no(options, scores, chances, truth, weight):
    """Each is (rows, labels). Binary scores are one label."""
    each = {"sample_weight": None if weight is None else weight.repeat(truth.shape[1])}
    y, p = truth.ravel(), chances.ravel()
    loss = hl.BinaryCrossEntropy(**{**options, "task": options["task"] or "binary"})
    return {
        **of_curves(options, scores, chances, truth, weight),
        "binary loss": (loss, partial(sk.log_loss, y, p, labels=[0, 1], **each)),
        "Brier": (hl.Brier(**options), partial(sk.brier_score_loss, y, p, pos_label=1, **each)),
        "ECE": (hl.ECE(bins=10, **options), partial(oracle.calibration_error, p, y, each["sample_weight"], 10)),
    }


def of_pairs(x, y, weight):
    """`weight` has their shape. A score takes one output's target, predictions and weight."""
    scores = {
        hl.MAE: sk.mean_absolute_error,
        hl.MSE: sk.mean_squared_error,
        hl.RMSE: sk.root_mean_squared_error,
        hl.MAPE: sk.mean_absolute_percentage_error,
        hl.MaxError: oracle.max_error,
        partial(hl.PSNR, data_range=127): lambda *pair, **w: 10 * np.log10(127**2 / sk.mean_squared_error(*pair, **w)),
        hl.R2: sk.r2_score,
        hl.ExplainedVariance: sk.explained_variance_score,
        hl.Pearson: lambda y, x, sample_weight: oracle.pearson(x, y, sample_weight),
        hl.Spearman: oracle.spearman,
    }

    def by_output(score, outputs):
        columns = [[None] * outputs if each is None else each.reshape(-1, outputs).T for each in (y, x, weight)]
        return np.array([score(truth, preds, sample_weight=w) for truth, preds, w in zip(*columns, strict=True)])

    rows, outputs = {}, x.shape[1] if x.ndim == 2 else 1
    for make, score in scores.items():
        averages = {"micro": lambda score=score: by_output(score, 1)[0]}
        weighs_rows = weight is None or x.ndim != 2 or (weight == weight[:, :1]).all()
        if outputs <= 17 and (weighs_rows or make is not hl.Spearman):
            averages["macro"] = lambda score=score: by_output(score, outputs).mean()
            averages |= {None: partial(by_output, score, outputs)} if x.ndim <= 2 else {}
        rows |= {repr(make(average=average)): (make(average=average), right) for average, right in averages.items()}
    return rows | (_of_outputs(x, y, None if weight is None else weight[:, 0]) if x.ndim == 2 and weighs_rows else {})


def _of_outputs(x, y, weight):
    """Where scikit-learn and SciPy take all outputs at once."""
    rows = {}
    for make, score in [
        (hl.MAE, sk.mean_absolute_error),
        (hl.RMSE, sk.root_mean_squared_error),
        (hl.MAPE, sk.mean_absolute_percentage_error),
        (hl.R2, sk.r2_score),
        (hl.ExplainedVariance, sk.explained_variance_score),
    ]:
        averages = {None: "raw_values", "macro": "uniform_average"}
        averages |= {"weighted": "variance_weighted"} if make in (hl.R2, hl.ExplainedVariance) else {}
        for average, name in averages.items():
            right = partial(score, y, x, sample_weight=weight, multioutput=name)
            rows[f"{make.__name__} {name}"] = make(average=average), right
    counted = slice(None) if weight is None else weight > 0
    rows["largest of each"] = hl.MaxError(average=None), lambda: np.abs(x - y)[counted].max(0)
    rows["cosine"] = hl.CosineSimilarity(), partial(oracle.cosine, x, y, weight)
    if weight is None:
        rows["Pearson of each"] = hl.Pearson(average=None), lambda: [each[0] for each in map(stats.pearsonr, x.T, y.T)]
    return rows


def of_values(values, weight):
    counted = values if weight is None else values[weight > 0]
    return {
        "Mean": (hl.Mean(), partial(np.average, values, weights=weight)),
        "Sum": (hl.Sum(), lambda: (values * (1 if weight is None else weight)).sum()),
        "Min": (hl.Min(), counted.min),
        "Max": (hl.Max(), counted.max),
    }
