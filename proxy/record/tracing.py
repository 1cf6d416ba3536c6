"""Whether turns become OpenTelemetry spans. The SDK is loaded only if they do."""

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from proxy.record.spans import Spans

_PROTOCOL = "http/protobuf"

log = logging.getLogger("turnguard")


def spans_if_asked_for() -> "Spans | None":
    """The variables may be meant for the agent beside the proxy, so none of them stops it from starting."""
    exporters = [name.strip() for name in _variable("TRACES_EXPORTER").split(",") if name]
    endpoint = _variable("EXPORTER_OTLP_TRACES_ENDPOINT") or _variable("EXPORTER_OTLP_ENDPOINT")
    if _variable("SDK_DISABLED") == "true" or not ("otlp" in exporters if exporters else endpoint):
        return None
    protocol = _variable("EXPORTER_OTLP_TRACES_PROTOCOL") or _variable("EXPORTER_OTLP_PROTOCOL") or _PROTOCOL
    if protocol != _PROTOCOL:
        log.warning("no spans are sent: OTEL_EXPORTER_OTLP_PROTOCOL must be %s, and not %r", _PROTOCOL, protocol)
        return None
    try:
        from proxy.record.spans import Spans

        return Spans()
    except ImportError:
        log.warning("no spans are sent: that needs the extra 'otel': pip install 'turnguard[otel]'")
    except ValueError as error:
        log.warning("no spans are sent: an OTEL_ variable has a bad value: %s", error)
    return None


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
