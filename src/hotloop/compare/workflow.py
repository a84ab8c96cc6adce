"""A whole comparison or bisection: prepare the variants, measure them, and explain what was found."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from hotloop.compare import bisect, variants
from hotloop.compare.comparison import Executor, Progress, Settings, compare
from hotloop.compare.environments.builder import Builder
from hotloop.compare.explain import explain
from hotloop.compare.git.repository import WORKING_TREE, changes
from hotloop.compare.git.worktrees import Worktrees
from hotloop.compare.results import BisectionResult, ComparisonResult
from hotloop.compare.runs import Execution
from hotloop.compare.variants import Variant
from hotloop.measure.load import Load
from hotloop.measure.text import redact


@dataclass(frozen=True)
class Plan:
    """A variant before it is prepared."""

    name: str
    command: Sequence[str]
    packages: str = ""
    revision: str | None = None


def plans(
    command: Sequence[str],
    runs: Sequence[str],
    specs: Sequence[str],
    names: Sequence[str],
    revisions: Sequence[str] = (),
) -> list[Plan]:
    """From the arguments of `hotloop compare`."""
    if command and runs:
        raise ValueError("Give commands with --run, each in quotes, or one command after --, but not both.")
    commands = [command] if command else [variants.split_command(each) for each in runs]
    if revisions:
        if len(commands) != 1 or len(specs) > 1:
            raise ValueError("With --rev, give one command after --, and at most one --env.")
        revisions = [*revisions, WORKING_TREE] if len(revisions) == 1 else revisions
        labels = ["working tree" if each == WORKING_TREE else each for each in revisions]
        commands, specs = commands * len(labels), [specs[0] if specs else ""] * len(labels)
    elif len(specs) > 1 and len(commands) == 1:
        labels, commands = list(specs), commands * len(specs)
    elif len(commands) > 1 and len(specs) <= 1:
        labels, specs = list(runs), [specs[0] if specs else ""] * len(runs)
    else:
        raise ValueError("Give two or more --run, or two or more --env or --rev and one command after --.")
    if names and len(names) != len(labels):
        raise ValueError(f"Give one --name for each of the {len(labels)} variants; got {len(names)}.")
    labels = variants.distinct([redact(each) for each in names or labels])
    return list(itertools.starmap(Plan, itertools.zip_longest(labels, commands, specs, revisions)))


@dataclass
class Workflow:
    """Without a `builder`, commands run in the environment at hand. Revisions need `worktrees`.

    Ctrl-C gives a result that says so.
    """

    execute: Executor
    settings: Settings
    progress: Progress = lambda doing, done, total: None
    builder: Builder | None = None
    explains: bool = False
    worktrees: Worktrees | None = None
    load: Load = field(default_factory=Load)

    def compare(self, plans: Sequence[Plan]) -> ComparisonResult:
        commits = [self._commit(plan.revision) for plan in plans if plan.revision]  # before anything is built
        ready = [self._prepare(plan, done, len(plans)) for done, plan in enumerate(plans)]
        result = compare(ready, self._run, self.settings, self.progress)
        result["machine"] = self.load.machine()
        if self.worktrees:
            result["commits"] = {
                each: self.worktrees.repository.describe(each) for each in commits if each != WORKING_TREE
            }
            result["warnings"] += [*self._doubts_about(commits), *self.worktrees.warnings()]
        if result["stopped"] not in ("interrupted", "failure"):
            self._explain(
                result, [each for each, ran in zip(ready, result["variants"], strict=True) if not ran["failure"]]
            )
        return result

    def bisect_releases(
        self,
        package: str,
        ends: tuple[str, str],
        command: Sequence[str],
        *,
        versions: Sequence[str] = (),
        prereleases: bool = False,
        every: bool = False,
        exact_threshold: bool = False,
    ) -> BisectionResult:
        """Without `versions`, it searches all that the index has."""
        assert self.builder
        listed = list(versions)
        if not listed:
            for release in self.builder.installer.releases(package.partition("[")[0], *ends, prereleases=prereleases):
                listed.append(release)
                self.progress(f"listing the releases of {package}", len(listed), None)

        def prepare(release: str) -> Variant:
            return self._prepare(Plan(f"{package}=={release}", command, f"{package}=={release}"))

        result = self._search(bisect.in_order(listed, *ends), prepare, every, exact_threshold, "release")
        result["package"] = package
        return self._finished(result, prepare)

    def bisect_commits(
        self, ends: tuple[str, str], command: Sequence[str], *, every: bool = False, exact_threshold: bool = False
    ) -> BisectionResult:
        """Searches along first parents. Where that ends at a merge, it goes on in the branch that was merged."""
        worktrees = self.worktrees
        assert worktrees
        repository, used = worktrees.repository, list[str]()

        def prepare(commit: str) -> Variant:
            used[:] = [*dict.fromkeys(reversed([*used, commit]))][:4][::-1]  # the baseline is always among the last
            worktrees.keep_only(used)
            return self._prepare(Plan(commit[:10], command, revision=commit))

        line, merges = repository.line(*map(repository.resolve, ends)), []
        result = self._search(line, prepare, every, exact_threshold, "commit")
        while result["first_slow"] and result["last_fast"]:
            merge, fast = result["first_slow"], result["last_fast"]
            parents = repository.describe(merge)["parents"]
            others = [each for each in parents if each != fast]
            fork = repository.fork_of(fast, others[0]) if fast in parents and len(others) == 1 else None
            if not fork or fork == others[0]:
                break
            inside = self._search(repository.line(fork, others[0]), prepare, every, exact_threshold, "commit")
            if inside["outcome"] not in ("found", "interrupted"):
                result["warnings"] = [f"No commit of the merged branch was found to be the cause. {inside['reason']}"]
                break
            inside["skipped"][:0], result = result["skipped"], inside
            merges.append(merge)
        named = {result["releases"][0], *merges, *(each["release"] for each in (*result["steps"], *result["skipped"]))}
        result["commits"] = {each: repository.describe(each) for each in sorted(named)}
        result["merges"], result["warnings"] = merges, [*result.get("warnings", ()), *worktrees.warnings()]
        return self._finished(result, prepare)

    def _search(
        self, candidates: Sequence[str], prepare: Callable[[str], Variant], every: bool, exact: bool, noun: str
    ) -> BisectionResult:
        def measure(pair: Sequence[Variant], settings: Settings) -> ComparisonResult:
            return compare(pair, self._run, settings, self.progress)

        return bisect.Search(
            candidates, prepare, measure, self.settings, every=every, exact_threshold=exact, noun=noun
        ).run()

    def _finished(self, result: BisectionResult, prepare: Callable[[str], Variant]) -> BisectionResult:
        result["machine"] = self.load.machine()
        if self.explains and result["confirmation"] and result["last_fast"] and result["first_slow"]:
            with contextlib.suppress(KeyboardInterrupt):
                self._explain(result["confirmation"], [prepare(result["last_fast"]), prepare(result["first_slow"])])
        return result

    def _run(self, variant: Variant) -> Execution:
        self.load.pause()
        return self.execute(variant)

    def _prepare(self, plan: Plan, done: int = 0, total: int | None = None) -> Variant:
        self.progress(f"preparing {plan.name}", done, total)
        environment = self.builder.build(plan.packages) if self.builder else None
        if plan.revision and self.worktrees:
            return self.worktrees.variant(plan.name, self._commit(plan.revision), plan.command, environment)
        return variants.prepare(plan.name, plan.command, environment)

    def _commit(self, revision: str) -> str:
        assert self.worktrees
        return revision if revision == WORKING_TREE else self.worktrees.repository.resolve(revision)

    def _doubts_about(self, commits: Sequence[str]) -> Iterator[str]:
        assert self.worktrees
        repository = self.worktrees.repository
        head, is_changed = repository.resolve("HEAD"), bool(changes(repository.root))
        if is_changed and head in commits and WORKING_TREE not in commits:
            yield f"Your uncommitted changes are on no side. To measure them, give --rev {WORKING_TREE}"
        exact = [head if each == WORKING_TREE and not is_changed else each for each in commits]
        if len({each if each == WORKING_TREE else repository.tree_of(each) for each in exact}) == 1:
            yield "The revisions hold the same files."

    def _explain(self, result: ComparisonResult, ready: Sequence[Variant]) -> None:
        if self.explains:
            try:
                timed_rate = result["metric"] if self.settings.seconds else None
                result["explanations"] = explain(ready, self.execute, self.progress, timed_rate)
            except KeyboardInterrupt:
                result["stopped"] = "interrupted"
