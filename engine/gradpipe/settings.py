"""The engine's settings, from `GRADPIPE_*` variables."""

from pathlib import Path

import platformdirs
from pydantic import Field, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from gradpipe.resources import usable_memory

MIB, GIB = 2**20, 2**30


class EngineSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GRADPIPE_", env_ignore_empty=True)

    cache_dir: Path = Field(
        default_factory=lambda: platformdirs.user_cache_path("gradpipe"),
        description="Holds compiled code; may be deleted at any time.",
    )
    max_cache_bytes: PositiveInt = Field(10 * GIB, description="Compiled code kept on disk.")
    max_memory_bytes: PositiveInt = Field(default_factory=lambda: usable_memory() // 2, description="Memory for runs.")
    tape_bytes: PositiveInt = Field(
        128 * MIB, description="What a loop's gradient may record before it recomputes from checkpoints."
    )
    specialise: bool = Field(
        True, description="Build code for the sizes that calls have. Without it, a call's bits depend on it alone."
    )
    max_expression_bytes: PositiveInt = Field(16 * 1024, description="The length of one expression.")
    max_expression_depth: PositiveInt = Field(200, description="The nesting of one expression.")
    max_stages: PositiveInt = Field(2000, description="Stages in a pipeline.")
    max_rank: PositiveInt = Field(16, description="Axes of a tensor.")
    max_loop_depth: PositiveInt = Field(16, description="The nesting of loops.")
    max_nodes: PositiveInt = Field(100_000, description="Nodes once functions and blocks are inlined.")
    max_extent: PositiveInt = Field(2**40, le=2**40, description="The length of one axis.")
