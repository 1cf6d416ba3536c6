"""The `turnguard` command.

`run` leaves the terminal to its command, and reports afterwards. Only if stderr is a file or a pipe does it announce a
wait at once. Behind an outbound proxy it adds 127.0.0.1 to NO_PROXY, so that the command can reach Turnguard.
"""

import sys

# Here, because the modules of this package fail on Windows as soon as they are imported.
if sys.platform == "win32":
    sys.exit("Turnguard does not run on Windows. Run it in WSL or in a container.")
