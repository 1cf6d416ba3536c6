"""The proxy's own routes: health, metrics, records and the page."""
