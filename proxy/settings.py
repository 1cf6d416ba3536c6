"""Settings: each is `TURNGUARD_<NAME>` in the environment or an env file, and a flag."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

import platformdirs
from pydantic import BaseModel, BeforeValidator, ByteSize, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

PREFIX = "TURNGUARD_"

InjectedFault = Literal["cut-call", "cut-answer", "leak", "limit", "outage"]
INJECTED_FAULTS: tuple[InjectedFault, ...] = get_args(InjectedFault)

# Without one of these, a request asks for something else.
_NEVER_DROPPED = frozenset(
    {"store", "previous_response_id", "conversation", "model", "input", "stream", "text.format", "tool_choice"}
)
# CAPTURE=false must not keep prompts in a folder of that name.
_SWITCH_WORDS = frozenset({"true", "false", "yes", "no", "on", "off", "1", "0", "none", "null"})
_MIB = 1024 * 1024
_AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]
_Bytes = Annotated[ByteSize, Field(gt=0)]


class ProfileSettings(BaseModel, str_strip_whitespace=True):
    """The settings that are about one turn, which a profile may override."""

    upstream: str = Field("https://api.openai.com/v1", description="Base URL of the API behind the proxy.")
    mode: Annotated[Literal["guard", "observe"], _AnyCase] = Field(
        "guard", description="'observe' changes no traffic, and records what guarding would have done."
    )
    label: str | None = Field(None, description="Put on the record of each turn that brings no x-turnguard-label.")
    max_retries: int = Field(1, ge=0, description="Times that a turn may be generated again, for all causes together.")
    max_wait_seconds: float = Field(
        60, ge=0, le=24 * 3600, description="Longest wait for an outage to pass; 0 for none."
    )
    retry_after_text: Annotated[bool, _AnyCase] = Field(
        True, description="Retry behind a preamble or other output that the client already has."
    )
    hold: Annotated[Literal["head", "all"], _AnyCase] = Field(
        "head", description="'all' holds each response until it ends, so that even a fault in an answer is retried."
    )
    reasoning: Annotated[Literal["hold", "live"], _AnyCase] = Field(
        "hold", description="'live' streams reasoning summaries at once, even those of an attempt that then fails."
    )
    on_cut_call: Annotated[Literal["retry", "notice", "fail"], _AnyCase] = Field(
        "retry", description="When a limit cuts a call off: tell the model, add a notice, or fail the turn."
    )
    websockets: Annotated[bool, _AnyCase] = Field(True, description="Serve WebSockets; if false, they get 426.")
    max_silence_seconds: _Seconds = Field(30, description="Longest wait for an event that holding may cause a client.")
    idle_seconds: _Seconds = Field(600, description="Silence after which a stream or an upload counts as stalled.")
    leak_models: Annotated[tuple[str, ...], NoDecode] = Field(
        ("gpt-5*", "gpt-6*", "gpt-oss*"),
        description="Models whose text is scanned for leaks: comma-separated patterns.",
    )
    leak_head_chars: int = Field(40, ge=0, description="Characters of a message that must be clean before any leave.")
    tools_as_text: Annotated[bool, _AnyCase] = Field(
        False, description="Turn tool history into messages whenever a request declares no tools."
    )
    may_drop: Annotated[tuple[str, ...], NoDecode] = Field(
        (), description="Parameters and tools that may be left out if upstream refuses them: comma-separated names."
    )
    inject: Annotated[tuple[Annotated[InjectedFault, _AnyCase], ...], NoDecode] = Field(
        (), description=f"A fire drill: faults that each strike once, in order, from {', '.join(INJECTED_FAULTS)}."
    )
    max_body_bytes: _Bytes = Field(ByteSize(512 * _MIB), description="Largest turn request, after decompression.")
    max_held_bytes: _Bytes = Field(ByteSize(64 * _MIB), description="Most that is held of one response.")

    @model_validator(mode="before")
    @classmethod
    def _empty_is_the_default(cls, typed: dict[str, object]) -> dict[str, object]:
        """Compose passes an unset variable as an empty one. Only for LEAK_MODELS does empty mean something."""
        return {name: value for name, value in typed.items() if name == "leak_models" or str(value).strip()}

    @field_validator("upstream")
    @classmethod
    def _as_base_url(cls, typed: str) -> str:
        url = urlsplit(typed)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError(
                "it needs a scheme and a host, as in https://api.openai.com/v1 or http://127.0.0.1:8080/v1"
            )
        if url.username is not None:
            raise ValueError("it may not hold a user name or password: the proxy passes on each client's own key")
        if not typed.isascii() or len(typed.split()) > 1:
            raise ValueError("it may hold no spaces, and only ASCII")
        if url.port == 0:
            raise ValueError("its port may not be 0")
        path = (url.path.rstrip("/") or "/v1").removesuffix("/responses")
        if path.endswith("/chat/completions"):
            raise ValueError("it must be the base URL of the Responses API, without /chat/completions")
        return url._replace(path=path, fragment="").geturl()

    @field_validator("leak_models", "may_drop", "inject", mode="before")
    @classmethod
    def _as_list(cls, typed: object) -> object:
        """People part names with commas, semicolons or spaces, and some write a JSON list."""
        if isinstance(typed, str):
            return tuple(re.sub(r"[,;\"']", " ", typed).strip("[] ").split())
        return typed

    @field_validator("may_drop")
    @classmethod
    def _only_what_can_be_dropped(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name.lower() == "tools":
                raise ValueError("tools are dropped one by one: give the name or the type of each")
            for needed in _NEVER_DROPPED:
                if _overlap(name, needed):
                    raise ValueError(f"{needed} is never dropped, since the request would then ask for something else")
        return names


class Settings(ProfileSettings, BaseSettings):
    """All settings. Those that are added here are about the whole process."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, extra="ignore", str_strip_whitespace=True)

    host: str = Field("127.0.0.1", min_length=1, description="Address to listen on.")
    port: int = Field(8742, ge=0, le=65535, description="Port to listen on; 0 picks a free one.")
    max_buffered_bytes: _Bytes = Field(
        ByteSize(1024 * _MIB), description="Most that all turns together keep in memory."
    )
    ledger: Path | SecretStr = Field(
        default_factory=lambda: platformdirs.user_state_path("turnguard") / "turns.db",
        description="A SQLite file or a postgresql:// URL; turns.db in your state folder unless set.",
    )
    retention_days: float = Field(30, ge=0, allow_inf_nan=False, description="Days to keep records; 0 keeps them all.")
    capture: Path | None = Field(None, description="A folder in which each problem turn leaves its content, as HAR.")
    admin_token: SecretStr | None = Field(None, description="Token for the records; without one, loopback only.")
    shutdown_grace_seconds: float = Field(20, ge=0, le=3600, description="Time that open turns get to end on SIGTERM.")

    def overridden(self, overrides: ProfileSettings) -> Self:
        return self.model_copy(update={name: getattr(overrides, name) for name in overrides.model_fields_set})

    @field_validator("capture")
    @classmethod
    def _as_folder(cls, typed: Path | None) -> Path | None:
        if typed is None:
            return None
        if ":/" in str(typed):
            raise ValueError("it must name a folder, not a URL")
        if str(typed).strip().lower() in _SWITCH_WORDS:
            raise ValueError("it is no switch: name a folder to keep content in, or leave it empty to keep none")
        path = _as_path(str(typed))
        if path.exists() and not path.is_dir():
            raise ValueError("it must name a folder, and this is a file")
        return path

    @field_validator("ledger", mode="plain")
    @classmethod
    def _as_file_or_database(cls, typed: object) -> Path | SecretStr:
        text = str(typed).strip()
        scheme, is_url, rest = text.partition("://")
        if is_url:
            if scheme.lower() not in ("postgresql", "postgres"):
                raise ValueError("it must be a file, or a URL that starts with postgresql://")
            return SecretStr(f"postgresql://{rest}")
        if re.search(r"\b(?:host|dbname|password) ?=", text):
            raise ValueError("a database must be named by a URL that starts with postgresql://")
        path = _as_path(text)
        if path.is_dir():
            raise ValueError(f"it must name a file, such as {path / 'turns.db'}")
        return path


def _as_path(typed: str) -> Path:
    """No shell expands the `~` in an env file."""
    try:
        return Path(typed.strip()).expanduser().absolute()
    except RuntimeError:
        raise ValueError("it starts with the home folder of a user who is not known") from None


def _overlap(one: str, other: str) -> bool:
    """Whether two parameters are the same, or one holds the other, as `text` holds `text.format`."""
    one, other = (name.lower().replace("_", "") + "." for name in (one, other))
    return one.startswith(other) or other.startswith(one)
