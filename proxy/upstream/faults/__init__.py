"""The fire drill: an upstream that damages a healthy reply, as a real one sometimes does.

INJECT lists faults. Each strikes once, in order, at the first turn that it fits. The guards are told nothing, so they
recover from a drill as they would from the real thing.

Take `INJECT=cut-call`, and a turn that streams reasoning and then a call:

1. `FaultInjector.wrap` (`injector.py`) wraps the turn's upstream, and gives it the `Fault` (`fault.py`).
2. The reply is a stream, so a `FaultyStream` (`stream.py`) reads it. A reply in one piece would go to `replies.py`.
3. The reasoning passes. The fault fits the call, so the call's deltas are held back.
4. The fault is claimed, since a concurrent turn may have been first. Half of the arguments pass, and then a read
   raises `Cut`.
5. The turn's retry is not wrapped, and neither is any later turn.
"""

from proxy.upstream.faults.injector import FaultInjector

__all__ = ["FaultInjector"]
