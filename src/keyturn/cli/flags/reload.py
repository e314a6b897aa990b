"""The controller's flags for reloading. Those that Reloader has keep its names."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from keyturn.cli.flags.common import group, switch
from keyturn.cli.flags.delivery import duration, pause
from keyturn.errors import InputError

if TYPE_CHECKING:
    from keyturn.consumers import AnnotationNames, ReloaderSettings
    from keyturn.controller.framework import Feature

_RENAMED = (
    "auto",
    "secret",
    "configmap",
    "secret-auto",
    "configmap-auto",
    "auto-search",
    "search-match",
    "ignore",
    "pause-deployment",
)


def comma_lists(given: Iterable[str]) -> frozenset[str]:
    """The words of a flag that may be repeated, and takes commas."""
    return frozenset(word for text in given for piece in text.split(",") if (word := piece.strip()))


def _names(flags: dict[str, Any]) -> "AnnotationNames":
    from keyturn.consumers import AnnotationNames

    usual = AnnotationNames()
    return AnnotationNames(
        auto=flags["auto_annotation"] or usual.auto,
        search=flags["auto_search_annotation"] or usual.search,
        match=flags["search_match_annotation"] or usual.match,
        ignore=flags["ignore_annotation"] or usual.ignore,
        pause_period=flags["pause_deployment_annotation"] or usual.pause_period,
        reload={kind: flags[f"{kind.lower()}_annotation"] or name for kind, name in usual.reload.items()},
        typed_auto={kind: flags[f"{kind.lower()}_auto_annotation"] or name for kind, name in usual.typed_auto.items()},
    )


def _words(flags: dict[str, Any], name: str, *allowed: str) -> frozenset[str]:
    words = frozenset(word.lower() for word in comma_lists(flags[name]))
    if not words <= set(allowed):
        raise InputError(f"--{name.replace('_', '-')} takes {' or '.join(allowed)}")
    return words


class ReloadFlags(NamedTuple):
    """The feature, unless it is switched off, and the settings that the other features share with it."""

    feature: "Feature | None"
    reloader: "ReloaderSettings"
    max_rollouts: int


def _read_flags(**flags: Any) -> ReloadFlags:
    from keyturn.consumers import ReloaderSettings
    from keyturn.controller.reload import RestartTiming, Windows, reloading
    from keyturn.kube.selectors import LabelSelector
    from keyturn.plan import Downtime, Options

    reloader = ReloaderSettings(
        auto_reload_all=flags["auto_reload_all"],
        resource_label_selector=LabelSelector.parse(",".join(filter(None, flags["resource_label_selector"]))),
        resources_to_ignore=_words(flags, "resources_to_ignore", "secrets", "configmaps"),
        ignored_workload_types=_words(flags, "ignored_workload_types", "jobs", "cronjobs"),
        names=_names(flags),
    )
    if len(reloader.resources_to_ignore) > 1:
        raise InputError("--resources-to-ignore leaves nothing to watch; to turn reloading off, give --no-reload")
    # Only workloads that have opted in are planned for, and opting in is consent to downtime.
    options = Options(evict=flags["evict"], downtime=Downtime.ALLOW, timeout=flags["rollout_timeout"])
    timing = RestartTiming(flags["fold"], Windows.parse(flags["restart_window"]))
    feature = reloading(options, timing, custom_kinds=not flags["no_argo_rollouts"], observes=not flags["no_observe"])
    return ReloadFlags(None if flags["no_reload"] else feature, reloader, flags["max_rollouts"])


def _with_default(name: str, default: object, kind: Any, metavar: str, text: str) -> click.Option:
    return click.Option([name], type=kind, default=default, show_default=True, metavar=metavar, help=text)


reload_flags = group(
    "reloading",
    _read_flags,
    _with_default("--fold", "5s", pause, "DURATION", "How long a restart waits for further changes."),
    _with_default("--max-rollouts", 4, click.IntRange(1), "N", "How many may run at once."),
    _with_default("--rollout-timeout", "15m", duration, "DURATION", "A rollout that takes longer has failed."),
    _with_default("--restart-window", "always", str, "WINDOW", "For workloads that name none: 'Sat 03:00-04:00 UTC'."),
    switch("--evict", "Evict the Pods that a template edit does not replace, within disruption budgets."),
    switch("--auto-reload-all", "Take every workload to have opted in, unless it opts out."),
    click.Option(
        ["--resource-label-selector"], multiple=True, metavar="SELECTOR", help="Deliver only objects so labelled."
    ),
    click.Option(["--resources-to-ignore"], multiple=True, metavar="KIND", help="secrets or configmaps."),
    switch("--no-argo-rollouts", "Do not watch Argo Rollouts, as where it has no right to."),
    switch("--no-observe", "Keep the history of only the objects that opted-in workloads read."),
    switch("--no-reload", "Refresh and restart nothing."),
    # Jobs and CronJobs are always left alone.
    click.Option(["--ignored-workload-types"], multiple=True, hidden=True),
    *(click.Option([f"--{name}-annotation"], hidden=True) for name in _RENAMED),
)
