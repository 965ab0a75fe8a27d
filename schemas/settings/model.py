"""Settings of the edge model and the tensor model."""

from typing import Literal

from pydantic import BaseModel, Field, ValidationInfo, field_validator

MAX_MODES = 8  # the tensor model's limit
DIMS = range(64, 1025, 32)
PRESET_DIMS = {"default": 128, "paper": 40}


class ModelSettings(BaseModel):
    """Model"""

    model: Literal["edge", "tensor"] = Field("edge", description="What the worker learns.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds first vectors and every random draw.")
    drift: float = Field(
        0.05,
        gt=0,
        description="A vector that no event touched is published again once it has moved by "
        "this share of its length.",
    )

    preset: Literal["default", "paper"] = Field(
        "default", description="Edge model: `paper` is diffused SGD as published."
    )
    dim: int | None = Field(
        None,
        description="Edge model: the numbers in a vector, a multiple of 32 from 64 to 1024. "
        "Default: 128. The preset `paper` always has 40.",
    )
    undirected: bool = Field(False, description="Edge model: apply each edge both ways.")
    steps: int | None = Field(
        None, ge=1, le=1000, description="Edge model: the floor of SGD steps for each event."
    )
    gap_steps: int | None = Field(
        None,
        ge=0,
        le=1000,
        description="Edge model: steps that each event adds to the gap's budget; 0 turns gap "
        "training off.",
    )
    edge_ttl: float | None = Field(
        None, gt=0, description="Edge model: seconds of event time until an idle edge expires."
    )
    node_ttl: float | None = Field(
        None, gt=0, description="Edge model: seconds of event time until an idle node expires."
    )
    max_nodes: int = Field(2_000_000, ge=16, description="The most nodes that one worker holds.")
    max_edges: int = Field(
        10_000_000, ge=16, description="Edge model: the most edges that one worker holds."
    )
    max_degree: int = Field(10_000, ge=1, description="Edge model: the most edges of one src.")

    modes: list[str] = Field(
        default_factory=list,
        description="Tensor model: the fields that make a tuple, 3 to 8.",
    )
    text: str | None = Field(
        None, description="Tensor model: a text field to split into word triplets."
    )
    rank: int = Field(10, ge=1, le=128, description="Tensor model: the number of components.")
    step_entries: int = Field(
        8192, ge=1, le=65_536, description="Tensor model: the tuples or word triplets in a step."
    )
    min_step_size: float = Field(
        0.0,
        ge=0,
        le=0.9,
        description="Tensor model: where the step size stops decaying. Above 0 it stays constant, "
        "and the model forgets over about 1 / min_step_size steps.",
    )
    l2: float = Field(
        1e-12, gt=0, le=1, description="Tensor model: the weight of the L2 penalty on the factors."
    )

    def edge_dim(self) -> int | None:
        """Return `dim` with its default filled in, or None for a tensor."""
        return (self.dim or PRESET_DIMS[self.preset]) if self.model == "edge" else None

    @field_validator("dim")
    @classmethod
    def _limit_dim(cls, dim: int | None, others: ValidationInfo) -> int | None:
        if dim is None:
            return None
        if others.data.get("model") == "tensor":
            raise ValueError("a tensor's vectors have `rank` numbers; leave `dim` out")
        if others.data.get("preset") == "paper":
            if dim != PRESET_DIMS["paper"]:
                raise ValueError(f"the preset `paper` has {PRESET_DIMS['paper']}, not {dim}")
        elif dim not in DIMS:
            raise ValueError(
                f"give a multiple of {DIMS.step} from {DIMS[0]} to {DIMS[-1]}, not {dim}"
            )
        return dim

    @field_validator("modes")
    @classmethod
    def _limit_modes(cls, modes: list[str]) -> list[str]:
        if len(modes) > MAX_MODES:
            raise ValueError(f"give 3 to {MAX_MODES} modes, not {len(modes)}")
        return modes
