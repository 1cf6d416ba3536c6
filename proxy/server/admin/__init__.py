"""The proxy's own routes: health, metrics, records and the page."""

from proxy.server.admin.app import PREFIX, admin_app

__all__ = ["PREFIX", "admin_app"]
