"""Keeps `export` and `replay` from replacing what the job's runs have written."""

import os
from collections.abc import Iterable

from crawlkit.model.errors import UsageError
from crawlkit.outputs.database import DatabaseOutput
from crawlkit.outputs.disk import Place
from crawlkit.outputs.output import Output
from crawlkit.outputs.registry import output_for
from crawlkit.store.interfaces import JobReader

_CURSOR = "output:"


async def output_to_replace(store: JobReader, target: str) -> Output:
    """The output for a command that replaces its target. One of the job's own is refused."""
    output = output_for(target, overwrite=True)
    names = [name[len(_CURSOR) :] for name in await store.cursors() if name.startswith(_CURSOR)]
    if "://" in target:
        # Rows that are upserted cannot be doubled, so this is how a lost table is filled again.
        ours = output.name in names and not isinstance(output, DatabaseOutput)
    else:
        given = await store.read(lambda tables: tables.state.invocation.outputs)
        # These are relative to the job, so they hold in a copy of the project.
        paths = [os.path.join(os.path.abspath(store.location), path) for path in given]
        paths = [os.path.normpath(path) for path in paths]
        paths += [name.partition(":")[2] for name in names if "://" not in name]
        ours = output.name != "-" and _is_among(Place(target), filter(None, paths))
    if ours:
        raise UsageError(
            f"{target} is one of this job's own outputs, which its runs keep up to date,"
            " so it is left alone. Choose another name."
        )
    return output


def _is_among(place: Place, paths: Iterable[str]) -> bool:
    """A file that has gone from its path may be this one, moved along with its project."""
    return place.path.exists() and any(
        place.path.samefile(path)
        if os.path.exists(path)
        else os.path.basename(path) == place.path.name
        for path in paths
    )
