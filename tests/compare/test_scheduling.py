"""`compare` and `bisect` on a fake executor, and what they write."""

import itertools
import json
import math
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from results import stored

from hotloop.compare.bisect import Search, in_order
from hotloop.compare.comparison import Settings, compare
from hotloop.compare.environments.installer import InstallError
from hotloop.compare.report import bisect as bisect_words
from hotloop.compare.report import comparison as compare_words
from hotloop.compare.runs import Execution
from hotloop.compare.variants import Variant
from hotloop.measure import machine
from hotloop.measure.report import plots
from hotloop.measure.report.markdown import Markdown

pytest.importorskip("scipy")
pytest.importorskip("packaging")
CRASH = Execution(error="exited with status 1", output="Boom")


class Fake:
    """Each name has a list of rates, runs or exceptions. Its last entry repeats."""

    def __init__(self, scripts, noise=0.0):
        self.scripts = {name: list(each) if isinstance(each, list) else [each] for name, each in scripts.items()}
        self.order, self.noise, self.rng = [], noise, np.random.default_rng(0)

    def __call__(self, variant):
        script = self.scripts[variant.name]
        step = script.pop(0) if len(script) > 1 else script[0]
        if step is KeyboardInterrupt:
            raise step
        self.order.append(variant.name)
        if isinstance(step, Execution):
            return step
        return Execution({"samples_per_s": step * math.exp(self.rng.normal(0, self.noise)), "wall_s": 1.0}, {}, 10**6)

    def compare(self, **settings):
        clock = lambda: len(self.order)  # noqa: E731
        result = compare([Variant(name) for name in self.scripts], self, Settings(seed=0, **settings), clock=clock)
        return json.loads(json.dumps(result, allow_nan=False))

    def bisect(self, **options):
        def prepare(release):
            if self.scripts[release] == [None]:
                raise InstallError("uv could not install it", "No wheel")
            if self.scripts[release] == ["no program"]:
                raise ValueError("Cannot find the program.")
            return Variant(release)

        search = Search(
            list(self.scripts), prepare, lambda pair, s: compare(pair, self, s), Settings(seed=0), **options
        )
        return json.loads(json.dumps(search.run(), allow_nan=False)) | {"package": "toy"}


def verdicts(result):
    return [each["verdict"] for each in result["comparisons"]]


def history(*rates, noise=0.002):
    return Fake({f"1.{at}": rate for at, rate in enumerate(rates)}, noise)


def test_warm_ups_come_first_and_do_not_count():
    fake = Fake({"a": [1, 1, 100], "b": [500, 500, 100]})
    result = fake.compare(warmup=2)
    assert fake.order[:4] == list("abab")
    assert (verdicts(result), result["stopped"], len(fake.order)) == (["same"], "decided", 12)


@pytest.mark.parametrize("warmup", [0, 1])
def test_the_metric_is_the_first_that_all_variants_give(warmup):
    both, tokens = (
        Execution({"samples_per_s": 9, "tokens_per_s": 4, "wall_s": 1}),
        Execution({"tokens_per_s": 8, "wall_s": 2}),
    )
    result = Fake({"a": both, "b": tokens}).compare(warmup=warmup)
    assert (result["metric"], verdicts(result)) == ("tokens_per_s", ["faster"])
    result = Fake({"a": both, "b": Execution({"wall_s": 2})}).compare(warmup=warmup)
    assert (result["metric"], verdicts(result)) == ("wall_s", ["slower"])
    assert "a printed a rate" in result["warnings"][0]


@pytest.mark.parametrize("bad", [CRASH, Execution({"wall_s": 0.001}), Execution({"samples_per_s": 0, "wall_s": 0.001})])
def test_a_failed_run_is_never_fast_and_the_others_go_on(bad):
    result = Fake({"a": 100, "b": [900, 900, 900, bad], "c": 50}).compare()
    assert verdicts(result) == ["inconclusive", "slower"]
    assert result["comparisons"][0]["speed_ratio"] is None
    assert result["variants"][1]["failure"]["error"]
    assert len(result["variants"][1]["runs"]) == 2


def test_a_failed_baseline_ends_the_comparison():
    fake = Fake({"a": [100, 100, 100, 100, CRASH], "b": 50})
    result = fake.compare()
    assert (verdicts(result), result["stopped"], fake.order[-1]) == (["inconclusive"], "failure", "a")


def test_ctrl_c_keeps_the_finished_runs():
    result = Fake({"a": 100, "b": [50] * 4 + [KeyboardInterrupt]}).compare()
    assert (result["stopped"], verdicts(result), result["comparisons"][0]["runs"]) == ("interrupted", ["slower"], 3)


def test_no_block_starts_that_would_overrun_the_budget():
    fake = Fake({"a": 1, "b": 1}, noise=0.3)
    result = fake.compare(budget_s=13)
    assert (result["stopped"], len(fake.order)) == ("time_budget", 12)
    assert result["comparisons"][0]["more_runs"] > 0


@pytest.mark.parametrize(
    ("script", "settings", "ending"),
    [
        (1, {"max_runs": 2}, "b needs at least 1 more run a side: try --max-runs 3."),
        (1, {"budget_s": 4}, "b needs at least 2 more runs a side: raise --time-budget."),
        ([1, 1, KeyboardInterrupt], {}, "b needs at least 2 more runs a side."),
        (CRASH, {}, "Stopped at a failure."),
    ],
)
def test_the_advice_names_the_limit_that_was_met(script, settings, ending):
    assert compare_words.headline(Fake({"a": 1, "b": script}).compare(**settings))[1][-1] == ending


@pytest.mark.parametrize(("loss", "said"), [(2.0002, None), (2.1, "Quality differs"), (math.nan, "not a finite")])
def test_final_quality_is_compared_within_a_tolerance(loss, said):
    result = Fake({"a": Execution({"wall_s": 1}, {"loss": 2}), "b": Execution({"wall_s": 1}, {"loss": loss})}).compare()
    assert [said in each for each in result["warnings"]] == ([True] if said else [])


@pytest.mark.parametrize(("noise", "warned"), [(0, True), (0.001, False)])
def test_a_rate_that_never_moves_may_be_rounded(noise, warned):
    result = Fake({"a": 2, "b": 2}, noise).compare()
    assert (verdicts(result), "rounding" in "".join(result["warnings"])) == (["same"], warned)


@pytest.mark.parametrize(
    ("middles", "said"),
    [
        (("--batch 32", "--batch 64"), "Against … --batch 32: … --batch 64 is slower by 50%"),
        (("", "--amp"), "Against … 50: … 50 --amp is slower by 50%"),
    ],
)
def test_long_commands_are_told_apart_by_what_differs(middles, said):
    names = [f"python train.py --model resnet --depth 50 {each} --data /datasets/imagenet/train" for each in middles]
    result = Fake(dict(zip(names, (100, 50), strict=True))).compare()
    assert (compare_words.headline(result)[0], result["comparisons"][0]["candidate"]) == (said, names[1])


def stepping(rate, steps=0, ranks=1, wall_s=1.0, steady=None):
    values = {"steps_per_s": rate, "wall_s": wall_s}
    return Execution(values, steady={"steps_per_s": steady or rate}, counted_steps=steps, ranks=ranks)


def test_stalls_decide_and_the_steady_rates_stand_beside():
    result = Fake({"a": stepping(100), "b": stepping(50, steady=100)}).compare()
    (found,) = result["comparisons"]
    assert (found["verdict"], found["speed_ratio"], found["steady_ratio"]) == ("slower", pytest.approx(0.5), 1)
    assert ["disagree" in each for each in result["warnings"]] == [True]


@pytest.mark.parametrize(
    ("rate", "rates_of", "verdict", "ratio"),
    [
        (80, None, "inconclusive", 0.8),
        (100, None, "inconclusive", 1),
        (30, None, "slower", 0.3),
        (80, "rank", "faster", 1.6),
        (80, "job", "slower", 0.8),
    ],
)
def test_more_ranks_are_slower_only_if_they_are_by_either_reading(rate, rates_of, verdict, ratio):
    result = Fake({"a": stepping(100), "b": stepping(rate, ranks=2)}).compare(rates_of=rates_of)
    assert (verdicts(result), result["comparisons"][0]["speed_ratio"]) == ([verdict], pytest.approx(ratio))
    assert any("--rates-of" in each for each in result["warnings"]) == (rates_of is None)


@pytest.mark.parametrize(("rates_of", "verdict", "ratio"), [("rank", "faster", 1.6), ("job", "slower", 0.8)])
def test_a_wall_time_for_one_ranks_work_counts_for_each_rank(rates_of, verdict, ratio):
    result = Fake({"a": Execution({"wall_s": 8}), "b": Execution({"wall_s": 10}, ranks=2)}).compare(rates_of=rates_of)
    assert (verdicts(result), result["comparisons"][0]["speed_ratio"]) == ([verdict], pytest.approx(ratio))


def test_counted_steps_are_compared_only_if_the_variants_take_as_many():
    larger_batch = {"a": stepping(100, steps=200, wall_s=3), "b": stepping(60, steps=100, wall_s=2.5)}
    result = Fake(larger_batch).compare()
    assert (result["metric"], verdicts(result)) == ("wall_s", ["faster"])
    assert "different numbers of steps" in result["warnings"][0]
    assert Fake(larger_batch).compare(seconds=5)["metric"] == "steps_per_s"


def test_time_outside_the_rate_is_pointed_out():
    result = Fake({"a": stepping(100, wall_s=10), "b": stepping(100.1, wall_s=20)}).compare()
    assert (verdicts(result), result["warnings"][0][:36]) == (["same"], "b takes 20.0 s in all, against 10.0 ")
    printing = {
        name: Execution({"samples_per_s": 900 + steps / 100, "steps_per_s": steps, "wall_s": 9})
        for name, steps in (("a", 10), ("b", 9))
    }
    assert Fake(printing).compare(seconds=5)["warnings"][0].startswith("b takes its steps at 0.9×")


@pytest.mark.parametrize(
    ("rates", "said"),
    [
        (150, "is faster by 50%"),
        (95, "is slower by 5.0%"),
        (100.1, "is the same within 2%"),
        ([100, 98, 100, 102], "is inconclusive, between 4.9% slower and 5.1% faster"),
    ],
)
def test_the_headline_gives_the_size(rates, said):
    assert compare_words.headline(Fake({"a": 100, "b": rates}).compare(max_runs=3))[0] == f"Against a: b {said}"


def test_a_stored_comparison_reads_well_and_its_page_lists_only_packages_that_differ(tmp_path):
    pytest.importorskip("matplotlib")
    result = stored("compare-v1")
    for variant in result["variants"]:
        variant["packages"]["everywhere"] = "1.0"
    compare_words.write_page(result, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ("mxnet==1.4.1 is slower by 14%" in page, "1.21.6" in page, "everywhere" in page) == (True, True, False)


def test_releases_are_ordered_as_versions():
    assert in_order(["1.10", "0.9", "1.2rc1", "1.2", "1.9", "1.0"], "1.0.0", "1.9") == ["1.0", "1.2rc1", "1.2", "1.9"]


@pytest.mark.parametrize("first", range(1, 9))
def test_bisect_finds_the_slowdown_wherever_it_is(first):
    result = history(*[100] * first, *[70] * (9 - first), noise=0.02).bisect()
    assert (result["last_fast"], result["first_slow"]) == (f"1.{first - 1}", f"1.{first}")
    assert len(result["steps"]) <= 4


@pytest.mark.parametrize("bad", [100, 200])
def test_bisect_refuses_unless_the_bad_end_is_slower(bad):
    fake = history(100, 10, bad)
    result = fake.bisect()
    assert (result["last_fast"], result["first_slow"], result["outcome"]) == (None, None, "no_difference")
    assert "1.1" not in fake.order


def test_bisect_names_the_releases_that_it_skips():
    result = history(100, 100, None, CRASH, 50, 50).bisect()
    assert (result["last_fast"], result["first_slow"], result["skipped_between"]) == ("1.1", "1.4", ["1.2", "1.3"])
    assert {each["release"]: each["output"] for each in result["skipped"]} == {"1.2": "No wheel", "1.3": "Boom"}
    assert "may have come with 1.2 or 1.3" in " ".join(bisect_words.headline(result)[1])


@pytest.mark.parametrize(
    "rates", [(None, 100, 50), (CRASH, 100, 50), (100, 50, None), (100, 50, CRASH), (100, 50, "no program")]
)
def test_bisect_fails_if_an_end_does_not_run(rates):
    result = history(*rates).bisect()
    assert (result["outcome"], result["first_slow"]) == ("failed", None)
    assert ("1.0" if rates[0] != 100 else "1.2") in result["reason"]


def test_bisect_names_the_first_of_two_slowdowns_and_points_to_the_next():
    result = history(100, 97, 97, 80, 80, 10).bisect()
    assert result["first_slow"] == "1.3"
    assert "--good 1.3" in " ".join(bisect_words.headline(result)[1])
    assert history(100, 97, 97, 80, 80, 10).bisect(exact_threshold=True)["first_slow"] == "1.1"


def test_a_slowdown_that_was_fixed_in_between_needs_every():
    halved, scanned = (history(100, 50, 100, 100, 100, 100, 50).bisect(every=every) for every in (False, True))
    assert (halved["first_slow"], scanned["first_slow"]) == ("1.6", "1.1")
    assert "1.1" in halved["not_measured_before"]
    assert "--every" in " ".join(bisect_words.headline(halved)[1])


@pytest.mark.parametrize("rates", [(100, [50] * 5 + [100], 50), tuple(100 * 0.99**at for at in range(12))])
def test_a_pair_that_fresh_runs_do_not_confirm_is_not_named(rates):
    result = history(*rates, noise=0).bisect()
    assert (result["outcome"], result["last_fast"], result["first_slow"]) == ("unconfirmed", None, None)


def test_an_interrupted_bisect_says_how_to_go_on():
    result = history(100, 100, 100, KeyboardInterrupt, 50).bisect()
    assert (result["outcome"], len(result["steps"])) == ("interrupted", 2)
    assert "--good 1.2 --bad 1.4" in result["reason"]


def test_a_stored_result_reads_well():
    result = stored("bisect-v1")
    verdict, details, _ = bisect_words.headline(result)
    out = Markdown(verdict, details)
    bisect_words.write_table(result, out)
    bisect_words.write_details(result, out)
    assert str(out).startswith("### pandas 2.1.0 is the first slow release")
    assert "taken to be fast: 2.0.1, 2.0.2." in str(out)
    assert "| 2.2.0 | slow | slower | 0.0200 | 0.0133 to 0.0301 | 3.73M | 4 | 2% |" in str(out)
    assert r"| IndexEngine.get\_indexer | (native) | \+258 ms |" in str(out)


HOSTILE = "_<script>x</script> $\\no{$ \x1b]0;t\x07\x00\udcff|@a"


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_pages_are_self_contained_and_keep_text_as_text(tmp_path):
    pytest.importorskip("matplotlib")
    crash = Execution(error="exited with status 1", output=HOSTILE)
    for words, result in (
        (compare_words, Fake({"a": 100, HOSTILE: 50, "c": crash}, 0.01).compare()),
        (bisect_words, history(100, crash, 50).bisect()),
    ):
        words.write_page(result | {"machine": machine.describe()}, tmp_path / "page.html")
        page = Parsed(tmp_path / "page.html")
        assert page.tags[page.tags.index("body") :][:3] == ["body", "header", "h1"]
        assert (page.tags.count("svg"), page.tags.count("script")) == (2, 0)
        assert all(link.startswith("#") for link in page.links)
        assert "_<script>x</script> $\\no{$ \\x00\\udcff|@a" in page.texts
        assert machine.describe()["cpu"] in "".join(page.texts)


def test_plots_keep_their_labels_and_stay_small():
    pytest.importorskip("matplotlib")
    sizes = plots.time_against_size({"_$x^$": ([10, 1e6], [1e-6, 1e-2])}, "rows").svg
    assert {"_$x^$", "1M", "1 ms"} <= {each.strip() for each in re.findall(">([^<]+)</text>", sizes)}
    rates = np.random.default_rng(0).random(50_000)
    assert len(plots.rate_over_time({"long": (range(len(rates)), rates)}, "step", "samples/s").svg) < 60_000


def test_markdown_keeps_text_as_text():
    markdown_it = pytest.importorskip("markdown_it")
    texts = ["a|b", "<img src=x>", "[x](y) *z* `c` &amp;", "back\\|slash"]
    out = Markdown("Verdict")
    out.table(texts, [texts])
    out.verbatim("```\n# not a heading")
    tokens = markdown_it.MarkdownIt().enable("table").parse(str(out))
    inline = list(itertools.chain.from_iterable(token.children or () for token in tokens))
    assert [(token.type, token.content) for token in inline] == [("text", each) for each in ("Verdict", *texts * 2)]
    assert tokens[-1].content == "```\n# not a heading\n"
