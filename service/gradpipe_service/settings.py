"""The service's settings, from flags and `GRADPIPE_*` variables."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import NoDecode, SettingsConfigDict

from gradpipe.errors import Error, how_to_install
from gradpipe.resources import usable_cores
from gradpipe.settings import GIB, MIB, EngineSettings


def _usual_workers() -> int:
    return max(2, usable_cores() // 4)


class Settings(EngineSettings):
    model_config = SettingsConfigDict(hide_input_in_errors=True)

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    workers: PositiveInt = Field(default_factory=_usual_workers, description="Processes that run one call each.")
    compile_workers: PositiveInt = Field(default_factory=_usual_workers, description="The most processes that compile.")
    store: str = Field(
        default_factory=lambda: platformdirs.user_data_dir("gradpipe"),
        description="Holds pipelines, tensors, jobs and models.",
    )
    api_keys: Annotated[list[SecretStr], NoDecode] = Field([], description="Keys, separated by commas.")
    keys_file: Path | None = Field(None, description="Further keys, each with its space and role, in TOML.")
    umbridge_at_root: bool = Field(False, description="Also serve UM-Bridge at /, for its C++ client.")
    job_lease_seconds: PositiveFloat = Field(10, description="The silence after which a job's replica counts as dead.")
    shared_code_secret: SecretStr | None = Field(
        None, min_length=16, description="Share compiled code through the store, with whoever has this secret."
    )
    dask_scheduler: str | None = Field(None, description="Large batches run on the workers of this scheduler.")
    dask_min_seconds: NonNegativeFloat = Field(0.25, description="A batch that would take less stays local.")
    shard_bytes: PositiveInt = Field(64 * MIB, description="The most of a batch's data in one shard.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least to log.")

    max_json_bytes: PositiveInt = Field(32 * MIB, description="A JSON body.")
    max_json_depth: PositiveInt = Field(64, le=200, description="The nesting of a JSON body.")
    max_binary_bytes: PositiveInt = Field(GIB, description="A binary body.")
    max_pipeline_bytes: PositiveInt = Field(MIB, description="A pipeline's JSON.")
    max_in_flight_bytes: PositiveInt = Field(2 * GIB, description="All bodies held at one time.")
    max_connections: int = Field(1024, ge=8, description="Open connections.")
    max_queued_runs: NonNegativeInt = Field(64, description="A space's requests that wait for a worker.")
    max_running_jobs: PositiveInt = Field(2, description="Jobs that one replica runs at once, each in its own worker.")
    max_queued_jobs: NonNegativeInt = Field(256, description="A space's jobs that wait to run.")
    max_image_pixels: PositiveInt = Field(64_000_000, description="An uploaded image.")
    max_store_bytes: PositiveInt = Field(100 * GIB, description="Each space's quota.")
    max_worker_variants: PositiveInt = Field(
        200, description="Compiled programs that a worker loads before it is replaced."
    )
    max_compile_seconds: PositiveFloat = Field(120, description="A compile, with its wait for a worker.")
    max_run_seconds: PositiveFloat = Field(300, description="A run, with its wait for a worker.")
    max_job_seconds: PositiveFloat = Field(24 * 3600, description="A job.")
    max_store_seconds: PositiveFloat = Field(5, description="The wait for an S3 server, in each of two tries.")
    max_stall_seconds: PositiveFloat = Field(60, description="A client's pause in the middle of a body.")
    min_bytes_per_second: PositiveInt = Field(8192, description="A body that arrives more slowly counts as paused.")
    max_drain_seconds: PositiveInt = Field(300, description="The wait for running requests after SIGTERM.")

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, str):
            return keys
        if not (listed := [key.strip() for key in keys.split(",") if key.strip()]):
            raise ValueError("it is set but holds no key")
        return listed

    @field_validator("store", "dask_scheduler")
    @classmethod
    def _need_their_extras(cls, value: str | None, field: ValidationInfo) -> str | None:
        if field.field_name == "store" and str(value).startswith("s3://") and not find_spec("botocore"):
            raise ValueError(f"an S3 store needs botocore. {how_to_install('s3')}")
        if field.field_name == "dask_scheduler" and value and not find_spec("distributed"):
            raise ValueError(f"it needs Dask. {how_to_install('dask')}")
        return value

    @property
    def needs_a_key(self) -> bool:
        return bool(self.api_keys or self.keys_file)

    @property
    def has_spaces(self) -> bool:
        return self.keys_file is not None

    def limits(self) -> dict[str, int | float]:
        return {name: value for name, value in self if name.startswith(("max_", "min_"))}

    def for_worker(self) -> Self:
        """A worker gets its share of the memory, and no API keys."""
        share = max(1, self.max_memory_bytes // self.workers)
        return self.model_copy(update={"max_memory_bytes": share, "api_keys": []})

    def cite(self, limit: str) -> str:
        """A limit as an error's detail names it, such as `GRADPIPE_MAX_JSON_DEPTH is 64`."""
        if limit == "max_memory_bytes":
            return f"a worker's share of GRADPIPE_MAX_MEMORY_BYTES is {self.max_memory_bytes}"
        return f"GRADPIPE_{limit.upper()} is {getattr(self, limit):.15g}"

    def too_large(self, what: str, limit: str, remedy: str) -> Error:
        return Error("too_large", f"{what} ({self.cite(limit)}). {remedy}")
