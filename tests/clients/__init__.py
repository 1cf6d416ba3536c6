"""Real clients do one task under each fault, alone and guarded. docs/client-results.md has what must come of it.

- The versions are in requirements.txt and package.json. Node's `stream` also runs in 6.45 and 6.49, but not in outages.
- Each round of the model has reasoning, a preamble and two calls. A fault comes in the first round over HTTP, and in
  the second on a socket, unless its case says otherwise. An outage starts at the task's second request.
- Upstream does not store an attempt that was given up, and refuses a request that names its items.
- In the slow cases MAX_SILENCE_SECONDS is 0.2, so that the proxy has to send heartbeats.
- pi's first delay is cut to 50 ms. The socket server speaks no HTTP, so Codex cannot fall back to that.
- The Python and Node SDKs run in a plain loop, which reads the last event and does not check its status.
- Over HTTP, the AI SDK sends its history as references, and the others send it whole. The libraries also run some cases
  chained. On a socket, all chain with `previous_response_id`, except LiveKit with `store: false`.
- In "Orphan", the Agents SDK, Pydantic AI and the AI SDK have the call behind `previous_response_id`. opencode does not
  run that case.
- Where a row has several cases, Codex, pi and opencode run only the first alone, and all of them guarded.
- For openai-go, a stand-in for its decoder up to 3.42 reads the streams. It fails on a blank line that ends no data.
"""
