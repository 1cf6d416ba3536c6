"""The side that clients talk to.

`runner.py` runs uvicorn, and `app.py` gets every request from it. The page, the records and the metrics are a FastAPI
app, in `admin/`. All else goes to a `Profile`, which is one upstream with its settings.

Take `POST /profiles/voice/labels/billing/v1/responses`:

1. `prefix.py` splits off the profile and the label. `app.py` turns the label into a header, and picks the profile.
2. The profile drops `/v1`, and sees a POST to `/responses`, which is a turn. So `http/turn.py` reads the body, and runs
   the loop of `proxy/turn/` with this profile's `Services`.
3. Had it asked for a WebSocket, `socket/` would have run a turn for each `response.create`. Any other request would
   have passed through `http/relay.py`, unread.
"""
