"""The proxy without its subclass of uvicorn's WebSocket protocol, to show what that subclass saves."""

from unittest.mock import patch

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from proxy.cli.main import main

with patch("proxy.server.runner.SocketProtocol", lambda _memory, **options: WebSocketsSansIOProtocol(**options)):
    main()
