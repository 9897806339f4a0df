"""Refuses to let a spider continue a job in a way that would mix up or lose data."""

import re
from pathlib import Path

from crawlkit.launch.invocation import resolve_from_job, source_file
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.rows import Invocation, JobState
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.lmdb.folder import JOBS_FOLDER
from crawlkit.text.redaction import is_secret_name


def check_same_spider(job: JobState, invocation: Invocation) -> None:
    """Refuse to resume a run that was begun by another spider, or with other arguments."""
    last = job.invocation
    if _identity(last) == _identity(invocation):
        return
    other = f"the spider {last.name}" if last.name != invocation.name else "other arguments"
    raise CrawlkitError(
        f"This job holds a run that was begun with {other}."
        " Continue it as it was begun, name another job with --job, or abandon it with --fresh."
    )


def check_callbacks(job: JobState, spider: SpiderDefinition) -> None:
    """Refuse to go on with pending requests whose callback is gone."""
    for name, pending in job.callbacks.items():
        if name != NO_CALLBACK and not callable(getattr(spider, name, None)):
            way_out = "" if job.incremental else ", or abandon the run with --fresh"
            raise CrawlkitError(
                f"{pending:,} pending requests have the callback {name}(), which the spider no"
                f" longer has. Put it back (`{name} = its_new_name` will do){way_out}."
            )


def check_stays_incremental(job: JobState, spider: SpiderDefinition) -> None:
    """Refuse a new run of an incremental job if `--incremental` seems to have been forgotten."""
    if job.incremental and "incremental" not in dir(spider):
        raise UsageError(
            "This job's last run was incremental, and a plain one would replace the files that it"
            " has grown. Add --incremental, or say that you mean it with -s incremental=False."
        )


def check_not_a_copy(
    job: JobState, spider: SpiderDefinition, store: JobWriter, *, same_scope: bool = True
) -> None:
    """Refuse a copy of the job's spider file, which has its name but may crawl another site."""
    last, file = job.invocation, source_file(spider)
    if file is None or not last.file or last.start_url:
        return
    job_folder = store.local_folder
    if not (job_folder or store.coordinator.shared):
        return  # A job in memory was not found by its spider's name.
    original = Path(resolve_from_job(last.file, job_folder))
    try:
        if original.samefile(file):
            return
        source = original.read_text(errors="replace")
    except OSError:
        return  # The file was moved.
    if not re.search(rf"\bclass\s+{re.escape(last.class_name)}\b", source):
        return  # The class was moved out of it.
    if job_folder:
        its_own_job = original.parent / JOBS_FOLDER / job_folder.name
        if its_own_job.is_dir() and not its_own_job.samefile(job_folder):
            return  # The whole project was copied, with its job.
    elif file.name == original.name and same_scope:
        return  # A cluster's workers may each have a checkout or a release of their own.
    copy = file if file.name == original.name else file.name
    raise CrawlkitError(
        f"This job belongs to {original}, and {copy} is another file. Give this spider a name"
        f" of its own, or another job with --job. To hand the job over, move {original.name} away."
    )


def _identity(invocation: Invocation) -> tuple[str, dict[str, str]]:
    """Secrets are left out, since a token may be renewed in mid-run when --job names the job."""
    arguments = invocation.arguments.items()
    return invocation.name, {name: text for name, text in arguments if not is_secret_name(name)}
