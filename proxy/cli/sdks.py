"""The variables from which OpenAI's SDKs, and the frameworks on top of them, take their address."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath

from proxy.cli.proxies import OPENAI_API, Address, BadAddress, Proxies

BASE_URL, API_BASE, AZURE_ENDPOINT = "OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"
_PYTHON = re.compile(r"python[\d.]*|pytest|uvx?|poetry|pipx|.*\.py")


class CallersVariables:
    """What the command would have read. Agents load `.env` too, and there the environment wins."""

    def __init__(self, environment: Mapping[str, str], dotenv: Mapping[str, str]) -> None:
        self._environment = environment
        self._dotenv = dotenv

    def __contains__(self, name: str) -> bool:
        return name in self._environment or name in self._dotenv

    def address(self, *names: str) -> Address | None:
        """The first that is in the environment, or else the first that is in `.env`."""
        found = [Address(self._environment[name], name) for name in names if name in self._environment]
        found += [Address(self._dotenv[name], name, from_dotenv=True) for name in names if name in self._dotenv]
        return found[0] if found else None


def point_sdks(
    command: Sequence[str],
    caller: CallersVariables,
    chosen: Address | None,
    proxies: Proxies,
    say: Callable[[str], None],
) -> dict[str, str]:
    """The variables to set. Each leads where it led before, unless the user has `chosen` an upstream."""
    own = caller.address(BASE_URL, API_BASE, AZURE_ENDPOINT)
    if chosen and chosen.from_dotenv and own and not own.from_dotenv:
        chosen = None
    variables, names = {}, [BASE_URL, API_BASE]
    if azure := caller.address(AZURE_ENDPOINT):
        try:
            # Some callers add a path to the endpoint with no slash of their own.
            variables[AZURE_ENDPOINT] = proxies.in_front_of(chosen or azure) + "/" * azure.url.endswith("/")
        except BadAddress as error:  # often a template's placeholder, which the command never uses
            say(f"{error}; it is left as it is")
        names = [name for name in names if _may_join_azure(name, azure, caller, command)]
        if BASE_URL not in names and "OPENAI_API_KEY" in caller:
            say(f"only Azure is guarded, since {AZURE_ENDPOINT} is set; export {BASE_URL} to guard OpenAI too")
    for name in names:
        address = chosen or caller.address(name, BASE_URL, API_BASE) or OPENAI_API
        variables[name] = f"{proxies.in_front_of(address)}/v1"
    return variables


def _may_join_azure(name: str, azure: Address, caller: CallersVariables, command: Sequence[str]) -> bool:
    """Node's `AzureOpenAI` throws at OPENAI_BASE_URL or sends its key there, and LangChain's refuses OPENAI_API_BASE.

    So neither may appear where the command had none. Python's `AzureOpenAI` never reads OPENAI_BASE_URL.
    """
    if name == BASE_URL and "OPENAI_API_KEY" in caller and _PYTHON.fullmatch(PurePath(command[0]).name):
        return True
    own = caller.address(name)
    return own is not None and (azure.from_dotenv or not own.from_dotenv)
