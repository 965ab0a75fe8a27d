"""Finds the columns that the settings name, however a header spells them."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.expressions import Expression, simplify
from edgewake.schemas.mapping import Mapper
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import quote
from edgewake.worker.tools.files.source import FileProblem

FIELD_SETTINGS = (
    "src_field",
    "dst_field",
    "ts_field",
    "weight_field",
    "op_field",
    "tags_field",
    "title_field",
    "available_field",
    "visitor_field",
    "text",
)
OPTIONAL = (("ts_field", "ts"), ("op_field", "op"))
LISTED_NAMES = 50


def is_position(name: str) -> bool:
    return bool(re.fullmatch(r"[1-9][0-9]{0,5}", name))


def asked_names(settings: Settings) -> set[str]:
    """Return the names that a header may be known by, before it is known."""
    edge = settings.model == "edge"
    given = [(one, getattr(settings, one)) for one in FIELD_SETTINGS[0 if edge else 2 :]]
    texts = [text for name, text in given if text and (name, text) not in OPTIONAL]
    texts += [settings.mode_fields.get(mode, mode) for mode in settings.modes]
    names = set()
    for text in filter(None, (*texts, settings.filter)):
        fields = [text]
        with suppress(EdgewakeError):  # `price ($)` is no expression, but may be a name
            fields = Expression(text, "").fields()
        names.update(fields if all(map(is_position, fields)) else [*fields, text])
    return names


def mapper_for(settings: Settings, names: Collection[str]) -> Mapper:
    """Take a setting that spells one of `names`, as `user.id` may, for it and not for JMESPath."""
    known = set(map(simplify, names))

    def literal(text: str | None) -> str | None:
        if text and simplify(text) in known and not re.fullmatch(r'\w[\w -]*|".*"', text):
            return json.dumps(text.strip("'"))
        return text

    update: dict[str, object] = {one: literal(getattr(settings, one)) for one in FIELD_SETTINGS}
    update["mode_fields"] = {mode: literal(text) for mode, text in settings.mode_fields.items()}
    return Mapper(settings.model_copy(update=update))


def beside_others(settings: Settings, names: Collection[str]) -> Settings:
    """Fit the settings to one of several tables. A catalogue describes dst, and has no src."""
    if settings.model != "edge":
        return settings
    mapper, known = mapper_for(settings, names), set(map(simplify, names))

    def has(where: Expression | None) -> bool:
        fields = where.fields() if where else []
        return any(simplify(field) in known or is_position(field) for field in fields)

    lacking = {where.setting: None for where in mapper.listing if not has(where)}
    settings = settings.model_copy(update=lacking)
    if len(lacking) == len(mapper.listing) or has(mapper.ids["src"]):
        return settings
    update: dict[str, object] = {"weight_field": "", "weights": {}}
    update |= {} if has(mapper.op) else {"op_field": "'tag'", "ops": {}}
    update |= {} if has(mapper.ts) else {"ts_field": ""}
    update |= {} if has(mapper.filter) else {"filter": None}
    return settings.model_copy(update=update)


def choose_columns(
    header: Sequence[str], mapper: Mapper, line: int | None, alone: bool
) -> dict[str, int]:
    """Return the position of each field that the mapper reads and the header has.

    Unless the table is `alone`, one side of `a || b` will do.
    """
    named = mapper.expressions()
    chosen = _find_columns(header, named, line)
    unnamed = [where for where in (*mapper.listing, mapper.visitor) if where not in named]
    optional = [where for where in named if (where.setting, where.text) in OPTIONAL]
    optional += [mapper.ids[mode] for mode in mapper.time_modes]
    if mapper.is_edge and mapper.op and chosen.keys() >= set(mapper.op.fields()):
        chosen |= _find_columns(header, unnamed, line)
        # A file of tags needs no src, and one of merges no dst.
        for where, role in (*((one, "src") for one in mapper.listing), (mapper.visitor, "dst")):
            has_column = not chosen.keys().isdisjoint(where.fields())
            optional += [mapper.ids[role]] if has_column else []
    for where in named:
        either = not alone and where.tree["type"] == "or_expression"
        if either and not chosen.keys().isdisjoint(where.fields()):
            continue
        for field in where.fields():
            if field not in chosen and where not in optional:
                raise FileProblem(_no_column(field, where, header), line)
    return chosen


def _find_columns(
    header: Sequence[str], expressions: list[Expression], line: int | None
) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for field in (field for where in expressions for field in where.fields()):
        found = [i for i, name in enumerate(header) if name == field]
        found = found or [i for i, one in enumerate(header) if simplify(one) == simplify(field)]
        if len(found) > 1:
            raise FileProblem(f"{len(found)} columns are named {quote(field)}; keep one", line)
        if found or (is_position(field) and int(field) <= len(header)):
            chosen[field] = found[0] if found else int(field) - 1
    return chosen


def _no_column(field: str, where: Expression, header: Sequence[str]) -> str:
    listed = ", ".join(f"'{' '.join(name.split())[:200]}'" for name in header[:LISTED_NAMES])
    listed = "".join(one if one.isprintable() else "?" for one in listed)
    remedy = f"the setting `{where.setting}` picks one by name, or by number from 1"
    if where.setting == "filter":
        remedy = "in the setting `filter`, text takes single quotes, and a name double quotes"
    return f"no column is named {quote(field)} among {listed}; {remedy}"
