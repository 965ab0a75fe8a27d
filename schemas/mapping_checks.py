"""Which input settings and ops go together with which model."""

import re
from typing import get_args

from edgewake.schemas.errors import EdgewakeError
from edgewake.schemas.events import Op
from edgewake.schemas.settings import Settings
from edgewake.schemas.values import MAX_WEIGHT, quote

PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # safe in a key and in a topic's name
RESERVED_NAMES = ("ts", "weight", "op")


def refused_ops(settings: Settings) -> dict[str, str]:
    """Return the ops that the model lacks, each with the reason."""
    if settings.model == "tensor":
        return {op: "a tensor can only add" for op in get_args(Op) if op != "add"}
    if settings.preset == "paper":
        reason = "the preset paper has no dislikes, tags or merges"
        return dict.fromkeys(("dislike", "tag", "merge"), reason)
    return {"merge": "an undirected model cannot merge"} if settings.undirected else {}


def check_tensor(settings: Settings) -> None:
    modes = settings.modes
    if settings.model == "edge":
        if modes or settings.text or settings.mode_fields:
            raise EdgewakeError("`modes`, `mode_fields` and `text` need the setting model = tensor")
        return
    if bool(modes) == bool(settings.text):
        raise EdgewakeError("the tensor model needs either the setting `modes` or `text`")
    if modes and (len(modes) < 3 or len(set(modes)) < len(modes)):
        raise EdgewakeError("setting `modes`: give three or more names, all different")
    for mode in modes:
        if not PLAIN_NAME.fullmatch(mode) or mode in RESERVED_NAMES:
            raise EdgewakeError(
                f"setting `modes`: {quote(mode)} cannot name a mode; use up to 64 letters, digits, "
                "_ or -, other than ts, weight and op, and give its field in `mode_fields`"
            )
    if unknown := sorted(settings.mode_fields.keys() - set(modes)):
        raise EdgewakeError(f"setting `mode_fields`: {quote(unknown[0])} is not one of `modes`")


def check_tables(settings: Settings) -> None:
    if settings.weights and not settings.weight_field:
        raise EdgewakeError("setting `weights` needs `weight_field`, which gives the event's type")
    if max(settings.weights.values(), default=1) > MAX_WEIGHT:
        raise EdgewakeError(f"setting `weights`: a weight is at most {MAX_WEIGHT:g}")
    if settings.ops and not settings.op_field:
        raise EdgewakeError("setting `ops` needs `op_field`")
