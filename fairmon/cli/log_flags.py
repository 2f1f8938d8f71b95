"""The flags for reading a log, declared once for every command that reads one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from fairmon.cli import options
from fairmon.core.errors import FairmonError

Command = Callable[..., None]


def _flags(
    score: Annotated[str | None, options.column("The model's score; needed unless there is a --decision.")] = None,
    label: Annotated[str | None, options.column("The outcome, if the log has one.")] = None,
    group: Annotated[
        list[str] | None, options.column("A group column; repeat it for more. race,sex is an intersection.")
    ] = None,
    bands: Annotated[
        list[str] | None, Option(metavar="COLUMN=EDGES", help="Cut a number into groups: age=25,45,65.")
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="SCORE", help="Positive from here up; 0.5 for probabilities.")
    ] = None,
    score_type: Annotated[
        str, Option(metavar="TYPE", help="probability, or rank for any other number.")
    ] = "probability",
    positive_label: options.PositiveLabel = None,
    favourable: Annotated[
        str | None, Option(metavar="DECISION", help="positive or negative: what a person wants.")
    ] = None,
    decision: Annotated[str | None, options.column("A logged decision, in place of the threshold.")] = None,
    positive_decision: Annotated[
        str | None, Option(metavar="VALUE", help="As --positive-label, for --decision.")
    ] = None,
    weight: Annotated[str | None, options.column("A sampling weight.")] = None,
    subject: Annotated[str | None, options.column("The person, stay or account that several rows share.")] = None,
    version: Annotated[
        str | None, Option("--version-column", metavar="COLUMN", help="The model that scored the row.")
    ] = None,
    segment: Annotated[
        list[str] | None,
        options.column("A column such as product or site, which may explain gaps; repeat it for more."),
    ] = None,
    time: Annotated[str | None, options.column("When the prediction was made; gives results for each window.")] = None,
    window: Annotated[
        str | None, Option(metavar="UNIT", help="hour, day, week (the default), month, quarter or year.")
    ] = None,
    timezone: Annotated[str, Option(metavar="ZONE", help="Where windows are cut.")] = "UTC",
    reference: Annotated[
        list[str] | None, Option(metavar="COLUMN=GROUP", help="A reference group; else the largest.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(metavar="SHARE", help="Up to which a criterion holds; unless set, 0.05 or less.")
    ] = None,
    where: Annotated[str | None, Option(metavar="SQL", help="A filter, such as \"model_version = 'v7'\".")] = None,
    max_rejected: Annotated[float, Option(metavar="SHARE", help="The share of rows that may be rejected.")] = 0.05,
    encoding: options.Encoding = "utf-8",
    date_order: options.DateOrder = None,
    decimal: options.Decimal = None,
) -> None:
    """Only its signature is used."""


def with_log_flags(*left_out: str) -> Callable[[Command], Command]:
    """Puts the flags in the place of a command's parameter `reading`.

    The command gets in `reading` the flags that were given, as the Python functions' keyword arguments. A flag
    that it declares itself, such as a `--score` that may be repeated, is its own, and is not in `reading`.
    """

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        flags = {name: flag for name, flag in inspect.signature(_flags).parameters.items() if name not in own}
        flags = {name: flag for name, flag in flags.items() if name not in left_out}

        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            given = {name: value for name, flag in flags.items() if (value := values.pop(name)) != flag.default}
            command(reading=_as_arguments(given), **values)

        spliced = [each for name in own for each in (flags.values() if name == "reading" else [own[name]])]
        by_keyword = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in spliced]
        with_flags.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in spliced}
        return with_flags

    return decorate


def _as_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """The values are checked by the Python functions, so that both give the same messages."""
    edges = _pairs(given.pop("bands", None), "--bands age=25,45,65")
    names = [[name.strip() for name in entry.split(",")] for entry in given.pop("group", ())]
    if unused := set(edges).difference(*names):
        raise FairmonError(f"--bands names {min(unused)!r}, which is no --group. Add --group {min(unused)}.")
    reshaped = {
        "groups": [[{"column": n, "bands": edges[n].split(",")} if n in edges else n for n in each] for each in names],
        "segments": given.pop("segment", None),
        "reference": _pairs(given.pop("reference", None), "--reference race=White"),
    }
    return given | {name: value for name, value in reshaped.items() if value}


def _pairs(entries: list[str] | None, example: str) -> dict[str, str]:
    if not all("=" in entry for entry in entries or ()):
        raise FairmonError(f"Write it with an equals sign, as in {example}.")
    pairs = (entry.split("=", 1) for entry in entries or ())
    return {" & ".join(map(str.strip, name.split(","))): value for name, value in pairs}
