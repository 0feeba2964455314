"""Writes the report. Jinja escapes every value, so users' text stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from nightshelf.models.model_registry import list_baseline_names
from nightshelf.report import sections
from nightshelf.schemas import messages
from nightshelf.schemas.conventions import list_id_spellings
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.step_results import RunFailure
from nightshelf.storage.layout import REPORT_FILE
from nightshelf.storage.location import Location
from nightshelf.storage.pointers import list_dereferenced_pointers
from nightshelf.storage.releases import Release
from nightshelf.storage.runs import RunDirectory
from nightshelf.storage.workspace import Workspace

_WITHDRAWN_HEADING = b"<h1>These lists were withdrawn</h1>"


def _format_percent(fraction: float) -> str:
    decimal_count = 1 if 0 < fraction < 0.1 else 0
    return f"{fraction:.{decimal_count}%}"


_TEMPLATES = Environment(
    loader=PackageLoader("nightshelf.report", ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "number": "{:,}".format,
    "percent": _format_percent,
    "metric": "{:.3f}".format,
    "count": messages.format_count,
}


def write_report(release: Release, withdrawn: bool = False) -> None:
    """Write a release's report. Its templates also see the keys of `run.json`.

    Args:
        release: The release, whose tables must be written.
        withdrawn: Whether the banner says that a rollback withdrew the release.
    """
    manifest = release.manifest
    comparison = manifest.latest_comparison
    page = _TEMPLATES.get_template("release.html").render(
        manifest.to_json(),
        time_zone=release.time_zone,
        withdrawn=withdrawn,
        problems=manifest.problems,
        messages=messages,
        # Not validated, because the settings may name a plugin that has been uninstalled since.
        log_messages=messages.list_log_messages(manifest.input, Settings.model_construct(**manifest.settings)),
        baseline_names=list_baseline_names(),
        comparison=comparison,
        ranked_models=sections.rank_models(comparison) if comparison else [],
        curves=sections.build_learning_curves(comparison) if comparison else {},
        coverage=sections.compute_coverage(release),
        turnover=sections.build_turnover_chart(release),
        outcomes=sections.summarize_outcomes(release),
        checks=sections.load_check_results(release),
        samples=sections.select_sample_users(release),
    )
    release.report_file.write_bytes(page.encode())


def write_failure_report(workspace: Workspace, run: RunDirectory, name: str, failure: RunFailure) -> None:
    """Write the short report of a run that published nothing. `name` is the setting of that name."""
    page = _TEMPLATES.get_template("failure.html").render(
        name=name,
        date=run.date,
        run_id=run.id,
        step=failure.step,
        problem=failure.error,
        live=workspace.read_latest_manifest(),
    )
    run.failure_report_file.write_bytes(page.encode())


def erase_user_from_reports(workspace: Workspace, user_id: str) -> None:
    """Rewrite or delete the reports that show a user whose rows have been erased."""
    template = _TEMPLATES.from_string("<bdi>{{ user_id }}</bdi>")
    markers = [template.render(user_id=spelling).encode() for spelling in list_id_spellings(user_id)]

    def read_if_affected(directory: Location) -> bytes | None:
        report_file = directory / REPORT_FILE
        content = report_file.read_bytes() if report_file.exists() else b""
        return content if any(marker in content for marker in markers) else None

    for run in workspace.list_runs():
        for directory in run.releases_directory.list_children():
            if content := read_if_affected(directory):
                if manifest := run.read_manifest(directory.name):
                    write_report(Release(workspace, manifest), withdrawn=_WITHDRAWN_HEADING in content)
                else:
                    (directory / REPORT_FILE).delete()
    # A pointer that is still a symlink leads to a report that was rewritten above.
    for directory in list_dereferenced_pointers(workspace):
        if read_if_affected(directory):
            (directory / REPORT_FILE).delete()
