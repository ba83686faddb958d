"""Layering the files, and building what they describe."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import TypeVar

import attrs

from .._base.errors import ConfigError
from .._base.scope import Policy
from .._base.spelling import hint
from ..leasing import Executor
from ..models._internal import plain_name
from ._config import Config
from ._document import Document
from ._executors import ExecutorTable, check_executor, is_disabled
from ._files import layered_documents, named_document, project_root, working_tree
from ._model_flag import model_flag_table, split_model_flag
from ._schema import FixSettings, ReviewSettings, TopLevel
from ._tables import Mistakes, Needs, Table, spelling
from ._trust import refusal

T = TypeVar("T", bound=Table)


@attrs.frozen
class _Entry:
    """An executor as it is written."""

    id: str
    table: object
    document: Document


def load_config(
    path: str | os.PathLike[str] | None = None, *, models: Iterable[str] | None = None, dry: bool = False
) -> Config:
    """Read the file at ``path`` alone, or else the user's ``roster.toml`` and over it the repository's.

    ``models`` adds an executor for each ``PROVIDER:NAME``, in place of those of ``[review] models``.
    With ``dry``, variables that hold keys need not be set, and the executors are only for looking at.
    One ``ConfigError`` lists every mistake, and says so if the repository's file needs ``roster trust``.
    """
    mistakes = Mistakes()
    return _build(_documents(path, mistakes), mistakes, models, None, "public" if dry else "all")


def load_config_at(
    read: Callable[[str], bytes | None],
    root: Path,
    *,
    path: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    models: Iterable[str] | None = None,
    only: Iterable[str] | None = None,
    dry: bool = False,
) -> Config:
    """The config of a review, with the repository's file as ``read`` gives it, unless there is a ``path``.

    Of the files' executors it keeps the ids in ``only``, or else those of ``[review] executors``.
    ``revision`` says in messages where the file was read.
    """
    mistakes = Mistakes()
    documents = layered_documents(read, root, revision, mistakes) if path is None else [named_document(path)]
    return _build(documents, mistakes, models, _listed(only), "public" if dry else "all")


def load_store(path: str | os.PathLike[str] | None = None) -> str | None:
    """The configured store, for commands that need no executor."""
    mistakes = Mistakes()
    documents = _documents(path, mistakes)
    layers = _top_levels(documents, _refuse_untrusted(documents, mistakes), mistakes, ["store"])
    mistakes.raise_any()
    return _layered(TopLevel, layers).store


def validate(document: Document) -> None:
    """Raise the mistakes of one file, without asking for trust or for any variable."""
    mistakes = Mistakes()
    mistakes.check(TopLevel, document.tables, document, (), needs="none")
    for entry in _entries(document, mistakes):
        if not is_disabled(entry.table):
            check_executor(entry.id, entry.table, document, mistakes, needs="none")
    mistakes.raise_any()


def _documents(path: str | os.PathLike[str] | None, mistakes: Mistakes) -> list[Document]:
    if path is not None:
        return [named_document(path)]
    root = project_root()
    return layered_documents(working_tree(root), root, None, mistakes)


def _build(
    documents: list[Document],
    mistakes: Mistakes,
    models: Iterable[str] | None,
    only: Sequence[str] | None,
    needs: Needs,
) -> Config:
    """``only`` is ``None`` for every executor, and empty for those of ``[review] executors``."""
    whole = not mistakes  # else a file did not parse, and nothing can be said of what is missing
    refused = _refuse_untrusted(documents, mistakes)
    layers = _top_levels(documents, refused, mistakes)
    review = _layered(ReviewSettings, [layer.review for layer in layers])
    ignored = [glob for layer in layers if layer.review for glob in layer.review.ignore]

    written = [entry for document in documents for entry in _entries(document, mistakes)]
    if all(is_disabled(entry.table) for entry in written):
        written.insert(0, _Entry("ruff", {"provider": "ruff"}, _built_in("the default roster")))
    flagged = _flagged(_listed(models) or review.models, mistakes)
    # A later file's table replaces an earlier one whole: merging could send one's key to the other's server.
    final = {entry.id.casefold(): entry for entry in written}
    final |= {entry.id.casefold(): entry for entry in flagged if entry.id.casefold() not in final}
    wanted = None if only is None else only or review.executors
    chosen = _chosen(final, wanted, flagged, mistakes if whole else Mistakes())
    executors, known = _executors([*written, *flagged], chosen, mistakes, "none" if refused else needs)
    mistakes.raise_any()

    top = _layered(TopLevel, layers)
    policies = [layer.policy.to_policy() for layer in layers if layer.policy]
    return Config(
        executors=executors,
        store=top.store,
        feed=top.feed,
        family_by=top.family_by,
        allowances={name: each.to_allowance() for layer in layers for name, each in layer.allowances.items()},
        effort=top.effort,
        policy=reduce(Policy.__or__, policies) if policies else None,
        review=review.model_copy(update={"ignore": tuple(ignored)}),
        fix=_layered(FixSettings, [layer.fix for layer in layers]),
        files=tuple(document.name for document in documents),
        known=known,
    )


def _refuse_untrusted(documents: list[Document], mistakes: Mistakes) -> bool:
    refusals = [message for document in documents if (message := refusal(document))]
    for message in refusals:
        mistakes.say(message)
    return bool(refusals)


def _top_levels(
    documents: list[Document], refused: bool, mistakes: Mistakes, urls: Collection[str] = ("store", "feed")
) -> list[TopLevel]:
    """The files' settings, in layers. Of ``urls``, only the value that is in force needs its variables."""
    in_force = {spelling(key): document for document in documents for key in document.tables}
    layers = []
    for document in documents:
        used = {
            key: value
            for key, value in document.tables.items()
            if not refused and spelling(key) in urls and in_force[spelling(key)] is document
        }
        rest = {key: value for key, value in document.tables.items() if key not in used}
        layers.append(mistakes.check(TopLevel, used, document, (), needs="all"))
        layers.append(mistakes.check(TopLevel, rest, document, (), needs="none"))
    return [layer for layer in layers if layer is not None]


def _layered(kind: type[T], tables: Iterable[T | None]) -> T:
    """Key by key, what the last file that sets it says."""
    given = {key: getattr(table, key) for table in tables if table for key in table.model_fields_set}
    return kind.model_construct(**given)


def _entries(document: Document, mistakes: Mistakes) -> list[_Entry]:
    entries: dict[str, _Entry] = {}
    for key, tables in document.tables.items():
        if spelling(key) == "executors" and isinstance(tables, dict):
            for id, table in tables.items():
                first = entries.setdefault(id.casefold(), _Entry(id, table, document))
                if first.id != id:
                    mistakes.add(
                        document, ("executors", id), f'differs from "{first.id}" only in letter case'
                    )
    return list(entries.values())


def _listed(names: Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _built_in(name: str) -> Document:
    return Document(name=name, text="", tables={}, folder=Path())


def _flagged(flags: Iterable[str], mistakes: Mistakes) -> list[_Entry]:
    entries = []
    for flag in flags:
        try:
            provider, name = split_model_flag(flag)
            entries.append(
                _Entry(f"{provider}:{name}", model_flag_table(provider, name), _built_in("--model"))
            )
        except ValueError as error:
            mistakes.say(f"--model: {error}")
    return entries


def _chosen(
    final: Mapping[str, _Entry], only: Sequence[str] | None, flagged: list[_Entry], mistakes: Mistakes
) -> list[_Entry]:
    enabled = {key: entry for key, entry in final.items() if not is_disabled(entry.table)}
    if not only:
        return list(enabled.values())
    for id in only:
        if id.strip().casefold() in final.keys() - enabled.keys():
            mistakes.say(f'the executor "{id}" is disabled in {final[id.strip().casefold()].document.name}')
        elif id.strip().casefold() not in final:
            mistakes.say(f'there is no executor "{id}" {hint(id, (entry.id for entry in enabled.values()))}')
    wanted = {id.strip().casefold() for id in (*only, *(entry.id for entry in flagged))}
    return [entry for key, entry in enabled.items() if key in wanted]


def _executors(
    entries: list[_Entry], chosen: list[_Entry], mistakes: Mistakes, needs: Needs
) -> tuple[tuple[Executor, ...], dict[str, str | None]]:
    """The chosen executors, and the families of all. Those left out are checked, but need no variable."""
    used = {id(entry) for entry in chosen}
    tables: list[tuple[_Entry, ExecutorTable]] = []
    known: dict[str, str | None] = {}
    first_spellings: dict[str, str] = {}
    for entry in entries:
        in_use = id(entry) in used
        noted = Mistakes() if is_disabled(entry.table) else mistakes
        table = check_executor(
            entry.id, entry.table, entry.document, noted, needs=needs if in_use else "none"
        )
        if table is not None:
            if table.family is None and (model := table.model_family):
                # Every spelling of a model has one family, so that it does not review itself.
                family = first_spellings.setdefault(plain_name(model), model)
                table = table.model_copy(update={"family": family})
            known[entry.id] = table.model_family
            tables += [(entry, table)] if in_use else []
    mistakes.raise_any()
    executors = []
    for entry, table in tables:
        try:
            executors.append(table.build(entry.id, entry.document.root))
        except (ConfigError, ValueError) as error:
            mistakes.add(entry.document, ("executors", entry.id), f"is wrong: {error}")
    return tuple(executors), known
