"""Codex ignores OPENAI_BASE_URL without a word, so `turnguard run` finds its provider and moves that.

For `turnguard run -- npx codex exec hello`, with a ChatGPT login:

    invocation   finds Codex behind `npx`, and reads its flags and its environment
    app_server   asks Codex itself for its configuration and its login
    login        works out where that login leads: the region of the workspace
    provider     puts the proxy in front of that address, and adds `-c openai_base_url=...` to the command
    routing      does for each request what Codex does only at its own address: it adds the region's header, passes
                 on no redirect, and refuses a login that has changed

An address is never guessed: any doubt raises `CannotWrap`. The proxy reaches upstream as Codex would have, with
CODEX_CA_CERTIFICATE and with the outbound proxy in CODEX_HOME/.env.

Two differences remain. Away from its default address, Codex leaves out the header `x-codex-installation-id`, and with
an API key it fetches no list of models.
"""
