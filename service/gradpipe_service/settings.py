"""The service's settings, from flags and `GRADPIPE_*` variables."""

import os
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import NoDecode, SettingsConfigDict

from gradpipe.errors import Error
from gradpipe.settings import GIB, MIB, EngineSettings


class Settings(EngineSettings):
    model_config = SettingsConfigDict(hide_input_in_errors=True)

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    workers: PositiveInt = Field(
        default_factory=lambda: max(2, (os.cpu_count() or 1) // 4),
        description="Processes that compile and run, one request each at a time.",
    )
    store: str = Field(
        default_factory=lambda: platformdirs.user_data_dir("gradpipe"),
        description="Holds pipelines, tensors and jobs.",
    )
    api_keys: Annotated[list[SecretStr], NoDecode] = Field([], description="Keys, separated by commas.")
    umbridge_at_root: bool = Field(False, description="Also serve UM-Bridge at /, for its C++ client.")
    log_level: Literal["debug", "info", "warning", "error"] = Field("info", description="The least to log.")

    max_json_bytes: PositiveInt = Field(32 * MIB, description="A JSON body.")
    max_json_depth: PositiveInt = Field(64, le=200, description="The nesting of a JSON body.")
    max_binary_bytes: PositiveInt = Field(GIB, description="A binary body.")
    max_pipeline_bytes: PositiveInt = Field(MIB, description="A pipeline's JSON.")
    max_in_flight_bytes: PositiveInt = Field(2 * GIB, description="All bodies held at one time.")
    max_queued_runs: NonNegativeInt = Field(64, description="Requests waiting for a worker.")
    max_image_pixels: PositiveInt = Field(64_000_000, description="An uploaded image.")
    max_store_bytes: PositiveInt = Field(100 * GIB, description="The store's quota.")
    max_worker_variants: PositiveInt = Field(
        200, description="Compiled programs that a worker loads before it is replaced."
    )
    max_compile_seconds: PositiveFloat = Field(120, description="A compile, with its wait for a worker.")
    max_run_seconds: PositiveFloat = Field(300, description="A run, with its wait for a worker.")
    max_job_seconds: PositiveFloat = Field(24 * 3600, description="A job.")
    max_stall_seconds: PositiveFloat = Field(60, description="A client's pause in the middle of a body.")
    max_drain_seconds: PositiveInt = Field(300, description="The wait for running requests after SIGTERM.")

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, str):
            return keys
        if not (listed := [key.strip() for key in keys.split(",") if key.strip()]):
            raise ValueError("it is set but holds no key")
        return listed

    def limits(self) -> dict[str, int | float]:
        return {name: value for name, value in self if name.startswith("max_")}

    def for_worker(self) -> Self:
        """A worker gets its share of the memory, and no secrets."""
        share = max(1, self.max_memory_bytes // self.workers)
        return self.model_copy(update={"max_memory_bytes": share, "api_keys": []})

    def cite(self, limit: str) -> str:
        """A limit as an error's detail names it, such as `GRADPIPE_MAX_JSON_DEPTH is 64`."""
        if limit == "max_memory_bytes":
            return f"a worker's share of GRADPIPE_MAX_MEMORY_BYTES is {self.max_memory_bytes}"
        return f"GRADPIPE_{limit.upper()} is {getattr(self, limit):.15g}"

    def too_large(self, what: str, limit: str, remedy: str) -> Error:
        return Error("too_large", f"{what} ({self.cite(limit)}). {remedy}")
